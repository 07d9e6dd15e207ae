/* Brings the student's batches to a teacher. */
#include "train/teacher.h"

pare_status teacher_init(teacher *self, const pare_engine *engine, const preprocess_spec *own,
                         const preprocess_spec *student, placement where, pare_error *error) {
    *self = (teacher){.model = engine_model(engine), .own = *own, .student = *student};
    if (own->channels < student->channels) {
        return error_set(error, PARE_UNSUPPORTED,
                         "it takes grey images, and the model colour ones");
    }
    if (own->is_standardized != student->is_standardized) {
        return error_set(error, PARE_UNSUPPORTED, "only one of it and the model has --standardize");
    }
    if (own->range.white > 0 && student->range.white > 0 &&
        (own->range.black != student->range.black || own->range.white != student->range.white)) {
        return error_set(error, PARE_UNSUPPORTED,
                         "it takes 16-bit values from %d to %d, and the model from %d to %d; train "
                         "it on this data first",
                         own->range.black, own->range.white, student->range.black,
                         student->range.white);
    }
    if (own->is_standardized) {
        for (int c = 0; c < 3; c++) {
            self->own.mean[c] = self->student.mean[c] = 0;
            self->own.scale[c] = self->student.scale[c] = 1;
        }
    }
    const int batch_size = where.batch_size;
    const shape dims = own->is_channels_last
                           ? SHAPE(batch_size, own->height, own->width, own->channels)
                           : SHAPE(batch_size, own->channels, own->height, own->width);
    where.input_shapes = &dims;
    TRY(placed_model_init(&self->placed, engine, &where, error));
    self->outputs = task_outputs_placed(&self->placed);
    return PARE_OK;
}

void teacher_release(teacher *self) {
    placed_model_release(&self->placed);
    *self = (teacher){0};
}

/* One colour of one image of a batch. */
typedef struct plane {
    int channel;
    int64_t start;
    int64_t step; /* From pixel to pixel. */
} plane;

static plane plane_of(const preprocess_spec *spec, int64_t index, int colour) {
    const int channel = spec->channels == 1 ? 0 : (spec->is_bgr ? 2 - colour : colour);
    const int64_t pixels = (int64_t)spec->width * spec->height;
    return (plane){
        .channel = channel,
        .start = index * pixels * spec->channels + channel * (spec->is_channels_last ? 1 : pixels),
        .step = spec->is_channels_last ? spec->channels : 1,
    };
}

/* The two source pixels around the centre of a target pixel, and the share of the second. */
typedef struct neighbours {
    int64_t first;
    int64_t second;
    float share;
} neighbours;

static neighbours neighbours_of(int position, int target_size, int source_size) {
    float centre = ((float)position + 0.5F) * ((float)source_size / (float)target_size) - 0.5F;
    centre = CLAMP(centre, 0, (float)(source_size - 1));
    const int first = (int)centre;
    return (neighbours){first, MIN(first + 1, source_size - 1), centre - (float)first};
}

static float sample_row(const float *row, int64_t step, neighbours at) {
    return row[at.first * step] + (row[at.second * step] - row[at.first * step]) * at.share;
}

static void convert_plane(const teacher *self, const float *images, plane from, float *input,
                          plane to) {
    const preprocess_spec *student = &self->student;
    const preprocess_spec *own = &self->own;
    const float factor = own->scale[to.channel] / student->scale[from.channel];
    const float offset =
        (student->mean[from.channel] - own->mean[to.channel]) * own->scale[to.channel];
    const bool resizes = own->width != student->width || own->height != student->height;
    for (int y = 0; y < own->height; y++) {
        const neighbours rows = neighbours_of(y, own->height, student->height);
        const float *upper = images + from.start + rows.first * student->width * from.step;
        const float *lower = images + from.start + rows.second * student->width * from.step;
        float *row = input + to.start + (int64_t)y * own->width * to.step;
        for (int x = 0; !resizes && x < own->width; x++) {
            row[x * to.step] = upper[x * from.step] * factor + offset;
        }
        for (int x = 0; resizes && x < own->width; x++) {
            const neighbours columns = neighbours_of(x, own->width, student->width);
            const float above = sample_row(upper, from.step, columns);
            const float below = sample_row(lower, from.step, columns);
            row[x * to.step] = (above + (below - above) * rows.share) * factor + offset;
        }
    }
}

pare_status teacher_run(const teacher *self, const float *images, pare_error *error) {
    const preprocess_spec *own = &self->own;
    if (own->width == self->student.width && own->height == self->student.height &&
        own->is_channels_last == self->student.is_channels_last &&
        preprocess_normalizes_alike(own, &self->student)) {
        return placed_model_run(&self->placed, images, error);
    }
    const tensor *input = &self->placed.inputs[0];
    for (int64_t index = 0; index < input->shape.dims[0]; index++) {
        for (int colour = 0; colour < self->own.channels; colour++) {
            convert_plane(self, images, plane_of(&self->student, index, colour), input->data,
                          plane_of(&self->own, index, colour));
        }
    }
    return placed_model_run(&self->placed, NULL, error);
}
