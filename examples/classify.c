/* Classifies a binary PPM image with nothing but libpare_rt:  classify model.engine < photo.ppm */
#include <pare/runtime.h>
#include <stdio.h>

int main(int argc, char **argv) {
    static uint8_t pixels[4096 * 4096 * 3];
    int width = 0, height = 0;
    if (argc != 2 || scanf("P6 %4d %4d 255%*c", &width, &height) != 2 ||
        fread(pixels, 1, sizeof pixels, stdin) != (size_t)width * height * 3) {
        return fputs("usage: classify model.engine < photo.ppm\n", stderr), 2;
    }
    pare_error error;
    pare_engine *engine = NULL;
    pare_context *context = NULL;
    if (pare_engine_load(argv[1], &engine, &error) ||
        pare_context_create(engine, 1, 0, &context, &error) ||
        pare_context_set_image(context, 0, pixels, width, height, 3, width * 3, &error) ||
        pare_context_run(context, &error)) {
        return fprintf(stderr, "%s\n", error.message), 1;
    }
    const float *scores = pare_context_output(context, 0)->data;
    size_t best = 0;
    for (size_t i = 1; i < pare_context_output(context, 0)->element_count; i++) {
        best = scores[i] > scores[best] ? i : best;
    }
    const char *name = pare_engine_class_name(engine, best);
    printf("%zu %s\n", best, name != NULL ? name : "");
    pare_context_free(context);
    pare_engine_free(engine);
}
