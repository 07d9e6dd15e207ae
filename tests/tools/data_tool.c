/* Runs jobs for tests/python, which compares their results with other programs'.
 * data_tool JOBS.json takes a list of jobs, and prints a list with the error of each, or null. */
#include "data/augmentors.h"
#include "data/loader.h"
#include "formats/json.h"
#include "formats/npy.h"
#include "formats/safetensors.h"
#include "models/families/architecture.h"
#include "models/model_file.h"

#include <stdlib.h>
#include <string.h>

static int integer(const json_t *job, const char *path) {
    return (int)json_integer_at(job, path);
}

static pare_status save(const json_t *job, pare_type type, shape dims, const void *data,
                        pare_error *error) {
    return npy_write(json_text_at(job, "output"), &(tensor){type, dims, (void *)data}, error);
}

static pare_status save_image(const json_t *job, const image *picture, pare_error *error) {
    return save(job, PARE_UINT8, SHAPE(picture->height, picture->width, picture->channels),
                picture->pixels, error);
}

static resize_axis axis_of(const json_t *axis) {
    return (resize_axis){(float)json_number_at(axis, "0"), (float)json_number_at(axis, "1"),
                         integer(axis, "2"), integer(axis, "3"), integer(axis, "4")};
}

static preprocess_spec spec_of(const json_t *job) {
    preprocess_spec spec = {.width = integer(job, "width"),
                            .height = integer(job, "height"),
                            .channels = integer(job, "channels"),
                            .filter = integer(job, "filter"),
                            .crop_fraction = json_number_at(job, "crop"),
                            .is_bgr = integer(job, "bgr"),
                            .is_channels_last = integer(job, "channels_last")};
    spec.rule = spec.crop_fraction > 0 ? RESIZE_CENTER_CROP : RESIZE_STRETCH;
    preprocess_set_imagenet_statistics(&spec);
    return spec;
}

static pare_status resize(const json_t *job, sample *item, pare_error *error) {
    resize_geometry plan = {axis_of(json_at(job, "x")), axis_of(json_at(job, "y")),
                            .filter = integer(job, "filter"), .channels = integer(job, "channels")};
    preprocess_scratch scratch = {0};
    sample resized = {0};
    pare_status status = sample_resize(item, &plan, &scratch, &resized, error);
    if (status == PARE_OK) {
        status = save_image(job, &resized.picture, error);
    }
    sample_release(&resized);
    preprocess_scratch_release(&scratch);
    return status;
}

static pare_status preprocess(const json_t *job, const sample *item, pare_error *error) {
    preprocess_spec spec = spec_of(job);
    if (json_at(job, "model") != NULL) {
        model loaded;
        TRY(model_load(json_text_at(job, "model"), &loaded, error));
        spec = loaded.preprocess;
        model_release(&loaded);
    }
    shape dims = SHAPE((int64_t)spec.width * spec.height * spec.channels);
    float *output = calloc((size_t)shape_count(&dims), sizeof *output);
    preprocess_scratch scratch = {0};
    image_view view = image_as_view(&item->picture);
    pare_status status = output == NULL ? error_out_of_memory(error)
                                        : preprocess_image(&spec, &view, &scratch, output, error);
    if (status == PARE_OK) {
        status = save(job, PARE_FLOAT32, dims, output, error);
    }
    preprocess_scratch_release(&scratch);
    free(output);
    return status;
}

/* With a "mask" and one box, which are saved too. */
static pare_status augment(const json_t *job, sample *item, const augmentor_work *work,
                           pare_error *error) {
    augmentor chosen;
    TRY(augmentor_parse(json_text_at(job, "text"), &chosen, error));
    TRY(image_load(json_text_at(job, "mask"), &item->mask, error));
    TRY(sample_add_box(item, (labelled_box){.left = 10, .top = 8, .right = 30, .bottom = 20},
                       error));
    TRY(augmentor_apply(&chosen, work, error));
    TRY(save_image(json_at(job, "moved_mask"), &item->mask, error));
    TRY(save(json_at(job, "moved_box"), PARE_FLOAT32, SHAPE(4 * (int64_t)item->box_count),
             item->boxes, error));
    return save_image(job, &item->picture, error);
}

static pare_status change_image(const char *kind, const json_t *job, sample *item,
                                pare_error *error) {
    TRY(image_load(json_text_at(job, "input"), &item->picture, error));
    if (strcmp(kind, "resize") == 0) {
        return resize(job, item, error);
    }
    if (strcmp(kind, "preprocess") == 0) {
        return preprocess(job, item, error);
    }
    if (strcmp(kind, "augment") == 0) {
        sample spare = {0};
        preprocess_scratch scratch = {0};
        random_stream random = random_open((uint64_t)integer(job, "seed"), "test", 0, 0);
        const pare_status status =
            augment(job, item, &(augmentor_work){item, &spare, &random, &scratch}, error);
        sample_release(&spare);
        preprocess_scratch_release(&scratch);
        return status;
    }
    if (strcmp(kind, "colors") == 0) {
        augment_colors(&item->picture, (float)json_number_at(job, "factors.0"),
                       (float)json_number_at(job, "factors.1"),
                       (float)json_number_at(job, "factors.2"));
    }
    return save_image(job, &item->picture, error);
}

/* Saves the first batch, and its labels as "labels". */
static pare_status load_batch(const json_t *job, pare_error *error) {
    dataset_options wanted = {0};
    dataset *data;
    TRY(dataset_split_parse(json_text_at(job, "split"), &wanted.split, error));
    TRY(dataset_open(json_text_at(job, "input"), &wanted, &data, error));
    loader_options options = {.preprocess = spec_of(job), .batch_size = integer(job, "count")};
    loader *source;
    const batch *first;
    pare_status status = loader_create(data, &options, &source, error);
    if (status == PARE_OK) {
        status = loader_get(source, 0, 0, &first, error);
    }
    if (status == PARE_OK) {
        const preprocess_spec *spec = &options.preprocess;
        shape dims = SHAPE((int64_t)first->count, spec->channels, spec->height, spec->width);
        status = save(job, PARE_FLOAT32, dims, first->images, error);
    }
    if (status == PARE_OK) {
        tensor labels = {PARE_INT32, SHAPE((int64_t)first->count), (void *)first->labels};
        status = npy_write(json_text_at(job, "labels"), &labels, error);
    }
    loader_free(source);
    dataset_free(data);
    return status;
}

static pare_status copy_npy(const json_t *job, pare_error *error) {
    npy_file file;
    TRY(npy_read(json_text_at(job, "input"), &file, error));
    pare_status status = npy_write(json_text_at(job, "output"), &file.array, error);
    npy_release(&file);
    return status;
}

static pare_status copy_safetensors(const json_t *job, pare_error *error) {
    tensor_file file;
    TRY(safetensors_read(json_text_at(job, "input"), &file, error));
    pare_status status =
        safetensors_write(json_text_at(job, "output"), file.tensors, file.tensor_count,
                          file.properties, file.property_count, error);
    tensor_file_release(&file);
    return status;
}

static pare_status build(const json_t *job, pare_error *error) {
    model built;
    TRY(architecture_build(json_text_at(job, "input"), &(architecture_options){0}, &built, error));
    pare_status status = model_save(&built, json_text_at(job, "output"), error);
    model_release(&built);
    return status;
}

static pare_status run_job(const json_t *job, pare_error *error) {
    static const struct {
        const char *kind;
        pare_status (*run)(const json_t *job, pare_error *error);
    } kinds[] = {{"batch", load_batch},
                 {"npy", copy_npy},
                 {"safetensors", copy_safetensors},
                 {"build", build}};
    const char *kind = json_text_at(job, "kind");
    for (size_t i = 0; i < ARRAY_COUNT(kinds); i++) {
        if (strcmp(kind, kinds[i].kind) == 0) {
            return kinds[i].run(job, error);
        }
    }
    sample item = {0};
    pare_status status = change_image(kind, job, &item, error);
    sample_release(&item);
    return status;
}

int main(int argc, char **argv) {
    json_t *jobs = argc == 2 ? json_load_file(argv[1], 0, NULL) : NULL;
    if (jobs == NULL) {
        return 2;
    }
    json_t *errors = json_array();
    for (size_t i = 0; i < json_array_size(jobs); i++) {
        pare_error error;
        bool is_done = run_job(json_array_get(jobs, i), &error) == PARE_OK;
        json_push(&errors, json_text(is_done ? NULL : error.message));
    }
    int status = json_dumpf(errors, stdout, 0);
    json_decref(errors);
    json_decref(jobs);
    return status != 0;
}
