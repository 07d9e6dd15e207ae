/* Reads the options that name a model and its images. */
#include "steps/model_input.h"

#include "base/cpu.h"
#include "base/file.h"
#include "base/log.h"
#include "models/architecture.h"
#include "models/model_file.h"
#include "ops/infer.h"
#include "tasks/task.h"

#include <string.h>

pare_status step_compile_options(const step_call *call, const graph *network, compile_options *out,
                                 pare_error *error) {
    *out = (compile_options){.tune = true,
                             .tuning.thread_count = step_threads(call),
                             .allows_bfloat16 = strcmp(step_text(call, "precision"), "bf16") == 0};
    unsigned features;
    TRY(cpu_features(&features, error));
    if (out->allows_bfloat16 && (features & CPU_AVX512_BF16) == 0) {
        log_warning("this CPU has no bf16 instructions, so here the model runs in fp32");
    }
    return step_batch_size(call, network, &out->tuning.batch_size, error);
}

pare_status step_with_model(step_call *call, model_job *job, json_t **result, pare_error *error) {
    model subject;
    const model_request request = step_model_request(call);
    TRY(model_open(&request, &subject, error));
    pare_status status = job(call, &subject, result, error);
    model_release(&subject);
    return status;
}

static pare_status open_any_model(const step_call *call, const char *path, model *out,
                                  pare_error *error) {
    int size = (int)step_integer(call, "size");
    *out = (model){0};
    if (!path_exists(path) && architecture_find(path) != NULL) {
        return architecture_build(path, &(architecture_options){.width = size, .height = size}, out,
                                  error);
    }
    if (size != 0) {
        return error_set(
            error, PARE_INVALID_ARGUMENT,
            "--size is for an architecture's name; '%s' has its own size, or takes --shape", path);
    }
    if (!path_is_meant_as_engine(path)) {
        return model_load(path, out, error);
    }
    pare_engine *engine;
    TRY(stored_engine_load(path, &engine, error));
    pare_status status = model_clone(engine_model(engine), CLONE_COPY_CONSTANTS, out, error);
    pare_engine_free(engine);
    return status;
}

pare_status step_open_any_model(const step_call *call, const char *name, bool is_baseline,
                                model *out, pare_error *error) {
    TRY(open_any_model(call, name, out, error));
    pare_status status = inputs_apply_shapes(step_texts(call, "shape"), out->graph, error);
    if (status == PARE_OK) {
        status = task_recognize(out, error);
    }
    if (status == PARE_OK && !is_baseline) {
        status = step_check_bits(call, error);
    }
    if (status == PARE_OK && !is_baseline) {
        const low_bit_request request = step_low_bit_request(call);
        status = model_make_low_bit(&request, out, error);
    }
    if (status != PARE_OK) {
        model_release(out);
    }
    return status;
}

pare_status step_batch_size(const step_call *call, const graph *network, int *out,
                            pare_error *error) {
    const shape *usual = network->input_count == 0 ? &(shape){0} : &network->inputs[0]->usual;
    *out = (int)MAX(usual->rank > 0 ? usual->dims[0] : graph_fixed_batch_size(network), 1);
    if (!step_given(call, "batch-size")) {
        return PARE_OK;
    }
    int asked = (int)step_integer(call, "batch-size");
    if (step_given(call, "shape") && usual->rank > 0 && *out > 1 && *out != asked) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "--shape has a batch of %d, but --batch-size is %d", *out, asked);
    }
    *out = asked;
    return PARE_OK;
}

pass_request step_pass_request(const step_call *call) {
    return (pass_request){step_model_request(call), step_texts(call, "shape"),
                          step_optional_integer(call, "batch-size"), step_device(call)};
}

sample_request step_sample_request(const step_call *call) {
    return (sample_request){.path = step_text(call, "data"),
                            .name = step_text(call, "model"),
                            .limit = (size_t)step_integer(call, "subset"),
                            .holds_out =
                                step_declares(call, "hold-out") && step_flag(call, "hold-out"),
                            .is_strict = step_flag(call, "strict"),
                            .thread_count = step_threads(call)};
}
