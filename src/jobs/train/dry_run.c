/* The result of a dry run: the recipe, and what happens when. */
#include "jobs/train/job.h"
#include "recipe/masking.h"
#include "recipe/timeline.h"

/* The schedule is shown at no more than this many even points, and where modifiers start or end. */
#define EVEN_POINT_LIMIT 20

/* Over all the parameters that the recipe ever masks. */
static json_t *planned_sparsity(const recipe *parsed, int64_t step) {
    json_t *zeros = json_object();
    json_t *sizes = json_object();
    for (size_t place = 0; place < parsed->count; place++) {
        const modifier *item = &parsed->modifiers[place];
        for (size_t i = 0; modifier_holds_masks(item) && i < item->parameter_count; i++) {
            const selected_parameter *parameter = &item->parameters[i];
            const double share = timeline_is_masking(parsed, item, step)
                                     ? timeline_sparsity(parsed, item, i, 1, step)
                                     : 0;
            const double earlier = json_number_value(json_object_get(zeros, parameter->name));
            json_object_set_new_nocheck(zeros, parameter->name,
                                        json_real(fmax(earlier, share * (double)parameter->size)));
            json_object_set_new_nocheck(sizes, parameter->name, json_integer(parameter->size));
        }
    }
    double zero_count = 0;
    double total = 0;
    const char *name;
    json_t *size;
    json_object_foreach(sizes, name, size) {
        zero_count += json_number_value(json_object_get(zeros, name));
        total += json_number_value(size);
    }
    json_decref(zeros);
    json_decref(sizes);
    return total > 0 ? json_real(zero_count / total) : json_null();
}

static json_t *describe_point(const train_job *job, double epoch) {
    const recipe *parsed = &job->recipe;
    double rate = schedule_rate(&job->loop.schedule, epoch);
    if (parsed->count == 0) {
        return json_pack("{s:f, s:f}", "epoch", epoch, "lr", rate);
    }
    const int64_t step = timeline_step(parsed, epoch);
    const modifier *quantization = recipe_find(parsed, MODIFIER_QUANTIZATION);
    return json_pack("{s:f, s:f, s:f, s:o, s:b}", "epoch", epoch, "lr",
                     timeline_setting(parsed, MODIFIER_RATE, step, rate), "weight_decay",
                     timeline_setting(parsed, MODIFIER_DECAY, step, job->loop.weight_decay),
                     "sparsity", planned_sparsity(parsed, step), "quantized",
                     quantization != NULL && timeline_is_active(parsed, quantization, step));
}

static double next_point(const train_job *job, double epoch) {
    const double epochs = job->loop.schedule.epochs;
    const double stride = epochs < 4 ? epochs / 10 : ceil(2 * epochs / EVEN_POINT_LIMIT) / 2;
    double next = (floor(epoch / stride + 1e-9) + 1) * stride;
    for (size_t i = 0; i < 2 * job->recipe.count; i++) {
        const modifier *item = &job->recipe.modifiers[i / 2];
        const double edge = i % 2 == 0 ? item->start : item->end;
        next = edge > epoch + 1e-9 ? fmin(next, edge) : next;
    }
    return next < epochs - 1e-9 ? next : epochs;
}

static json_t *describe_schedule(const train_job *job) {
    json_t *points = json_array();
    double epoch = 0;
    json_push(&points, describe_point(job, epoch));
    while (epoch < job->loop.schedule.epochs) {
        epoch = next_point(job, epoch);
        json_push(&points, describe_point(job, epoch));
    }
    return points;
}

static json_t *describe_modifiers(const recipe *parsed) {
    json_t *list = json_array();
    for (size_t i = 0; i < parsed->count; i++) {
        const modifier *item = &parsed->modifiers[i];
        json_t *names = json_array();
        for (size_t k = 0; k < item->parameter_count; k++) {
            json_push(&names, json_text(item->parameters[k].name));
        }
        json_push(&list,
                  json_pack("{s:s, s:f, s:o, s:o}", "type", item->type, "start_epoch", item->start,
                            "end_epoch", json_finite(item->end), "params", names));
    }
    return list;
}

json_t *train_job_describe(train_job *job) {
    for (size_t i = 0; i < job->recipe.count; i++) {
        masking_count_zeros(&job->recipe.modifiers[i], job->subject.graph);
    }
    const program_summary step = program_summarize(job->trainer.step_program);
    const size_t validation_count =
        job->validation_data == NULL ? 0 : dataset_count(job->validation_data);
    return json_pack(
        "{s:b, s:{s:I, s:I, s:I, s:b, s:I, s:I, s:I, s:s, s:I, s:I, s:I}, s:O, s:o, s:o}",
        "dry_run", true, "plan", "train_images", (json_int_t)dataset_count(job->data), "val_images",
        (json_int_t)validation_count, "classes", (json_int_t)job->subject.class_count, "new_head",
        job->has_new_head, "trained_params", (json_int_t)job->trainer.step.trained_count,
        "frozen_params", (json_int_t)job->trainer.step.frozen_count, "steps",
        (json_int_t)train_loop_step_count(&job->loop), "precision", train_job_precision(job),
        "kernels", (json_int_t)step.kernel_count, "host_nodes", (json_int_t)step.host_count,
        "workspace_bytes", (json_int_t)step.workspace_bytes, "settings", job->settings, "schedule",
        describe_schedule(job), "modifiers", describe_modifiers(&job->recipe));
}
