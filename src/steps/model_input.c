/* Reads the options that name a model and its images. */
#include "steps/model_input.h"

any_model_request step_any_model_request(const step_call *call) {
    return (any_model_request){step_text(call, "model"), (int)step_integer(call, "size"),
                               step_texts(call, "shape"), step_low_bit_request(call)};
}

optional_flag step_bfloat16(const step_call *call) {
    return (optional_flag){step_given(call, "precision"), step_choice(call, "precision") == 1};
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
