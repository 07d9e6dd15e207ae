/* Runs neighbouring operations together, a strip of rows at a time, so that the large images
 * between them never leave the cache.
 *
 * A task makes a band of the last operation's rows. Before each strip, it asks the operation before
 * for the rows that it still lacks, and so on; those lie in rings that hold just enough of them. */
#include "runtime/plan/plan.h"

#define MEMBER_LIMIT 12

/* A thread's share of an image is worth a ring from this size on. */
#define LEAST_IMAGE_BYTES 300000

/* The weights are read again for each strip, so they and the rings must fit the second-level
 * cache together. */
#define CACHE_BYTES 700000
#define STRIP_BYTES 32768
#define STRIP_LEAST_PIXELS 48

/* Rows that two bands both need are made twice. A band must have this many times more. */
#define LEAST_BAND_RATIO 8

typedef struct member {
    row_rule rule;
    int strip_rows;
    int ring_rows; /* Of its output; 0 for the last. */
    size_t ring_at;
} member;

typedef struct series {
    const plan *work;
    member *members;
    size_t count;
    size_t band_count;
} series;

typedef struct progress {
    const series *job;
    size_t image;
    int worker;
    int next_rows[MEMBER_LIMIT];
} progress;

static image_rows whole_image(const buffer *memory, size_t image, int height, size_t row_bytes) {
    return (image_rows){(char *)memory->data + image * height * row_bytes, row_bytes, height};
}

static image_rows output_of(const progress *state, size_t index) {
    const member *maker = &state->job->members[index];
    const row_rule *rule = &maker->rule;
    if (maker->ring_rows == 0) {
        return whole_image(rule->output, state->image, rule->y.output, rule->output_row_bytes);
    }
    return (image_rows){plan_scratch(state->job->work, state->worker) + maker->ring_at,
                        rule->output_row_bytes, maker->ring_rows};
}

/* Makes those of a member's rows first .. end - 1 that it has not made yet. */
static void produce(progress *state, size_t index, int first, int end) {
    const member *maker = &state->job->members[index];
    const row_rule *rule = &maker->rule;
    image_rows output = output_of(state, index);
    strip next = {.image = state->image, .end = MAX(first, state->next_rows[index])};
    next.input = index > 0
                     ? output_of(state, index - 1)
                     : whole_image(rule->input, state->image, rule->y.input, rule->input_row_bytes);
    while (next.end < end) {
        next.first = next.end;
        int count = MIN(end - next.first, output.ring_rows - next.first % output.ring_rows);
        next.end += (int)divide_up(count, divide_up(count, maker->strip_rows));
        if (index > 0) {
            int last_row = window_tap(&rule->y, next.end - 1, rule->y.kernel - 1);
            produce(state, index - 1, window_tap(&rule->y, next.first, 0),
                    MIN(last_row + 1, rule->y.input));
        }
        next.output = image_row(&output, next.first);
        rule->run(rule->state, &next, state->worker);
    }
    state->next_rows[index] = next.end;
}

static void series_task(void *memory, size_t task, int worker) {
    const series *job = memory;
    span rows = span_of((size_t)job->members[job->count - 1].rule.y.output, job->band_count,
                        task % job->band_count);
    progress state = {.job = job, .image = task / job->band_count, .worker = worker};
    produce(&state, job->count - 1, (int)rows.first, (int)rows.end);
}

void plan_add_rows(plan *work, operation_info info, row_rule rows, const void *state,
                   size_t state_bytes) {
    rows.state = arena_copy(&work->memory, state, 1, state_bytes);
    member alone = {.rule = rows, .strip_rows = rows.y.output};
    series job = {work, arena_copy(&work->memory, &alone, 1, sizeof alone), 1, 1};
    if (rows.images % (size_t)work->thread_count != 0) {
        size_t bytes =
            MAX(rows.input_row_bytes * rows.y.input, rows.output_row_bytes * rows.y.output);
        job.band_count =
            MIN(plan_task_count(work, bytes, (size_t)rows.y.output), (size_t)work->thread_count);
    }
    plan_add(work,
             (operation){.info = info,
                         .task = series_task,
                         .task_count = rows.images * job.band_count,
                         .rows = rows},
             &job, sizeof job);
}

static int strip_rows_of(const plan *work, const row_rule *rule) {
    if (work->strips == STRIPS_ALWAYS) {
        return 1 + (int)(rule->width % 3);
    }
    size_t bytes = MAX(rule->input_row_bytes * rule->y.stride, rule->output_row_bytes);
    size_t rows = MAX(STRIP_BYTES / bytes, (STRIP_LEAST_PIXELS + rule->width - 1) / rule->width);
    return (int)MIN(rows, (size_t)rule->y.output);
}

static int ring_rows_for(const plan *work, const row_rule *reader) {
    window_axis strip_axis = reader->y;
    strip_axis.output = strip_rows_of(work, reader);
    return MIN(window_extent(&strip_axis), reader->y.input);
}

static size_t band_count_of(const plan *work, const row_rule *last) {
    size_t threads = (size_t)work->thread_count;
    return last->images % threads == 0 ? 1 : MIN(threads, (size_t)last->y.output);
}

static bool fills_owner(const buffer *memory) {
    return memory->bytes == memory->owner->bytes;
}

static bool feeds(const row_rule *maker, const row_rule *reader) {
    return maker->run != NULL && reader->run != NULL && !reader->needs_whole_input &&
           !maker->needs_whole_output && maker->output->owner == reader->input->owner &&
           fills_owner(maker->output) && fills_owner(reader->input) &&
           maker->output->owner->read_count == 1 && maker->images == reader->images &&
           maker->y.output == reader->y.input && maker->output_row_bytes == reader->input_row_bytes;
}

/* How many operations, from the first of these on, are best run together. */
static size_t series_length(const plan *work, const operation *operations, size_t limit) {
    size_t cache_bytes = operations[0].rows.weight_bytes;
    double overlap = 0; /* The share of an image that lies on the border of two bands. */
    size_t count = 1;
    for (; count < MIN(limit, MEMBER_LIMIT); count++) {
        const row_rule *maker = &operations[count - 1].rows;
        const row_rule *reader = &operations[count].rows;
        if (!feeds(maker, reader)) {
            break;
        }
        const window_axis *y = &reader->y;
        cache_bytes += reader->weight_bytes + ring_rows_for(work, reader) * reader->input_row_bytes;
        overlap += (double)MAX((y->kernel - 1) * y->dilation + 1 - y->stride, 0) / y->input;
        bool pays = maker->output->bytes / (size_t)work->thread_count >= LEAST_IMAGE_BYTES &&
                    cache_bytes <= CACHE_BYTES &&
                    overlap * (double)(band_count_of(work, reader) - 1) * LEAST_BAND_RATIO <= 1;
        if (!pays && work->strips != STRIPS_ALWAYS) {
            break;
        }
    }
    return count;
}

/* What the members read must last until the last of them is done, and the rings replace the images
 * between them. */
static void adjust_buffers(plan *work, const operation *operations, size_t count) {
    size_t last_stage = operations[count - 1].stage;
    for (size_t i = 0; i < work->buffer_count; i++) {
        buffer *memory = work->buffers[i];
        if (memory->last_use >= operations[0].stage) {
            memory->last_use = MAX(memory->last_use, last_stage);
        }
        for (size_t k = 0; k + 1 < count; k++) {
            memory->bytes = memory->owner == operations[k].rows.output->owner ? 0 : memory->bytes;
        }
    }
}

static operation join(plan *work, const operation *operations, size_t count, size_t rings_at) {
    const operation *last = &operations[count - 1];
    series job = {work, arena_allocate(&work->memory, count, sizeof(member)), count,
                  band_count_of(work, &last->rows)};
    operation joined = {.info = operations[0].info,
                        .stage = last->stage,
                        .task = series_task,
                        .task_count = last->rows.images * job.band_count,
                        .state = arena_copy(&work->memory, &job, 1, sizeof job)};
    joined.info.shape_key = NULL;
    for (size_t i = 0; i < count && job.members != NULL; i++) {
        const operation *next = &operations[i];
        job.members[i] =
            (member){.rule = next->rows, .strip_rows = strip_rows_of(work, &next->rows)};
        if (i == 0) {
            continue;
        }
        member *maker = &job.members[i - 1];
        maker->ring_rows = ring_rows_for(work, &next->rows);
        maker->ring_at = scratch_piece(&rings_at, maker->ring_rows * next->rows.input_row_bytes);
        operation_info *info = &joined.info;
        if (info->macs == 0) {
            info->name = next->info.name;
            info->product = next->info.product;
            info->is_integer = next->info.is_integer;
        }
        info->is_binary |= next->info.is_binary;
        info->macs += next->info.macs;
        info->method = arena_format(&work->memory, "%s+%s", info->method, next->info.method);
    }
    plan_reserve_scratch(work, rings_at);
    adjust_buffers(work, operations, count);
    return joined;
}

void plan_join_strips(plan *work) {
    size_t rings_at = work->scratch_bytes;
    size_t kept = 0;
    for (size_t i = 0; i < work->operation_count;) {
        const operation *first = &work->operations[i];
        size_t count = work->strips == STRIPS_NEVER
                           ? 1
                           : series_length(work, first, work->operation_count - i);
        work->operations[kept++] = count == 1 ? *first : join(work, first, count, rings_at);
        i += count;
    }
    work->operation_count = kept;
}
