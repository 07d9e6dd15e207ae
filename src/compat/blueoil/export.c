/* An experiment's export folder: the model, meta.yaml, test data, and on request a library. */
#include "compat/blueoil/experiment.h"

#include "base/file.h"
#include "compiler/library/source.h"
#include "data/png_file.h"
#include "formats/npy.h"
#include "formats/yaml.h"
#include "jobs/compile.h"
#include "jobs/export/export.h"

#include <string.h>

#define TEST_DATA "inference_test_data"

static void write_post_processors(const model *subject, FILE *out) {
    const detector_spec *spec = &subject->detector;
    if (spec->anchor_count == 0) {
        fputs("POST_PROCESSOR: null\n", out);
        return;
    }
    fputs("POST_PROCESSOR:\n- FormatYoloV2:\n    anchors:\n", out);
    for (int i = 0; i < spec->anchor_count; i++) {
        fprintf(out, "    - [%g, %g]\n", spec->anchors[i][0], spec->anchors[i][1]);
    }
    fprintf(out,
            "    boxes_per_cell: %d\n    image_size: [%d, %d]\n    num_classes: %zu\n"
            "- ExcludeLowScoreBox:\n    threshold: %g\n"
            "- NMS:\n    iou_threshold: %g\n    max_output_size: %d\n    per_class: true\n",
            spec->anchor_count, subject->preprocess.height, subject->preprocess.width,
            subject->class_count, spec->score_threshold, spec->overlap_threshold, spec->box_limit);
}

static pare_status write_meta(const experiment *self, const char *folder, pare_error *error) {
    const model *subject = &self->subject;
    const preprocess_spec *spec = &subject->preprocess;
    char path[PATH_MAX];
    atomic_file file;
    TRY(path_format(path, error, "%s/meta.yaml", folder));
    TRY(atomic_file_open(&file, path, error));
    fputs("CLASSES:\n", file.stream);
    for (size_t i = 0; i < subject->class_count; i++) {
        const char *name = yaml_quote(subject->class_names[i], self->memory);
        fprintf(file.stream, "- %s\n", name == NULL ? "" : name);
    }
    fprintf(file.stream,
            "DATA_FORMAT: NCHW\nIMAGE_SIZE: [%d, %d]\nTASK: IMAGE.%s\n"
            "PRE_PROCESSOR:\n- Resize:\n    resample: NEAREST\n    size: [%d, %d]\n- %s: null\n",
            spec->height, spec->width,
            model_has_task(subject, TASK_DETECT)    ? "OBJECT_DETECTION"
            : model_has_task(subject, TASK_SEGMENT) ? "SEMANTIC_SEGMENTATION"
                                                    : "CLASSIFICATION",
            spec->height, spec->width,
            spec->is_standardized ? "PerImageStandardization" : "DivideBy255");
    write_post_processors(subject, file.stream);
    const pare_status status =
        self->memory->failed ? error_out_of_memory(error) : atomic_file_commit(&file, error);
    atomic_file_abandon(&file);
    return status;
}

/* Leaves the last file's path in `path`. */
static pare_status write_inputs(const experiment *self, const char *folder, image *picture,
                                preprocess_scratch *scratch, char path[PATH_MAX],
                                pare_error *error) {
    const preprocess_spec *spec = &self->subject.preprocess;
    tensor input = {.type = PARE_FLOAT32,
                    .shape = SHAPE(1, spec->channels, spec->height, spec->width)};
    input.data = arena_allocate(self->memory, tensor_bytes(&input), 1);
    TRY(input.data == NULL ? error_out_of_memory(error) : experiment_picture(self, picture, error));
    const image_view pixels = image_as_view(picture);
    TRY(preprocess_image(spec, &pixels, scratch, input.data, error));
    TRY(path_format(path, error, "%s/" TEST_DATA "/raw_image.png", folder));
    TRY(png_save(picture, NULL, path, error));
    TRY(path_format(path, error, "%s/" TEST_DATA "/raw_image.npy", folder));
    TRY(npy_write(path,
                  &(tensor){PARE_UINT8, SHAPE(picture->height, picture->width, picture->channels),
                            picture->pixels},
                  error));
    TRY(path_format(path, error, "%s/" TEST_DATA "/preprocessed_image.npy", folder));
    return npy_write(path, &input, error);
}

pare_status experiment_export(experiment *self, json_t **result, pare_error *error) {
    char folder[PATH_MAX];
    char path[PATH_MAX];
    const char *name = setting_text(self->settings, "network_name");
    const bool is_own =
        self->saved == NULL || json_equal(json_object_get(self->saved, "network_name"),
                                          json_object_get(self->settings, "network_name"));
    TRY(path_format(folder, error, "%s/export/" CHECKPOINT_NAME "/%dx%d%s%s", self->folder,
                    self->step, self->subject.preprocess.height, self->subject.preprocess.width,
                    is_own ? "" : "-", is_own ? "" : name));
    image picture = {0};
    preprocess_scratch scratch = {0};
    const pare_status status = write_inputs(self, folder, &picture, &scratch, path, error);
    image_release(&picture);
    preprocess_scratch_release(&scratch);
    TRY(status);

    export_request request = {.samples = {path, .thread_count = self->request->thread_count},
                              .output_path = arena_format(self->memory, "%s/model.onnx", folder),
                              .sample_folder =
                                  arena_format(self->memory, "%s/" TEST_DATA "/tensors", folder),
                              .inputs = self->request->inputs};
    TRY(self->memory->failed ? error_out_of_memory(error)
                             : experiment_model_file(self, &request.model, error));
    request.samples.name = request.model.path;
    json_t *exported = NULL;
    TRY(job_export(&request, &exported, error));
    json_decref(exported);
    TRY(write_meta(self, folder, error));
    TRY(path_format(path, error, "%s/" CONFIGURATION_NAME, folder));
    TRY(configuration_save(self->settings, path, error));
    *result = json_pack("{s:o}", "output", json_text(folder));
    return PARE_OK;
}

pare_status experiment_convert(experiment *self, json_t **result, pare_error *error) {
    json_t *made;
    char folder[PATH_MAX];
    TRY(experiment_export(self, &made, error));
    const pare_status status =
        path_format(folder, error, "%s/output/models", json_text_at(made, "output"));
    json_decref(made);
    TRY(status);
    compile_request request = {.product = EMIT_LIBRARY,
                               .output_path = arena_format(self->memory, "%s/lib", folder),
                               .name = self->request->project_name,
                               .target = self->request->target,
                               .inputs = self->request->inputs};
    TRY(library_check_name(request.name, error));
    TRY(self->memory->failed ? error_out_of_memory(error)
                             : experiment_model_file(self, &request.model, error));
    TRY(job_compile(&request, &made, error));
    *result = json_pack("{s:o, s:o}", "output", json_text(folder), "library",
                        experiment_name_model(self, made));
    return write_meta(self, folder, error);
}
