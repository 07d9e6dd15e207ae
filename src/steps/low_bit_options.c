/* Checks and reads the low-bit options. */
#include "steps/low_bit_options.h"

#include "quant/low_bit.h"
#include "steps/option_values.h"

pare_status step_check_bits(const step_call *call, pare_error *error) {
    int bits;
    if (!step_given(call, "bits")) {
        return step_refuse_unused(call, LOW_BIT_DETAILS, "--bits", error);
    }
    TRY(low_bit_parse(step_text(call, "bits"), &bits, error));
    return bits == FLOAT_BITS
               ? step_refuse_unused(call, NAMES("activation-max"), "low-bit activations", error)
               : PARE_OK;
}

low_bit_request step_low_bit_request(const step_call *call) {
    const int ends =
        step_choice(call, "binarize-ends"); /* Bit 0 is the first, and bit 1 the last. */
    return (low_bit_request){.bits = step_text(call, "bits"),
                             .float_layers = step_texts(call, "keep-float"),
                             .takes_first = (ends & 1) != 0,
                             .takes_last = (ends & 2) != 0,
                             .has_one_weight_scale = step_choice(call, "weight-scale") == 1,
                             .activation_max = step_optional_number(call, "activation-max")};
}
