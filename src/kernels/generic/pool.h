/* Maxima and sums over pixels. */

INLINE void maximum(bool is_bytes, const void *const *taps, size_t tap_count, size_t pixel_bytes,
                    char *output) {
    for (size_t offset = 0; offset < pixel_bytes; offset += VECTOR_BYTES) {
        words best = load((const char *)taps[0] + offset);
        for (size_t tap = 1; tap < tap_count; tap++) {
            words next = load((const char *)taps[tap] + offset);
            best = is_bytes ? larger_bytes(best, next) : (words)larger((floats)best, (floats)next);
        }
        store_part(output + offset, best, MIN(pixel_bytes - offset, VECTOR_BYTES));
    }
}

static void maximum_floats(const void *const *taps, size_t tap_count, size_t channel_count,
                           void *output) {
    maximum(false, taps, tap_count, channel_count * sizeof(float), output);
}

static void maximum_bytes(const void *const *taps, size_t tap_count, size_t channel_count,
                          void *output) {
    maximum(true, taps, tap_count, channel_count, output);
}

static void sum_pixels_floats(const void *input, size_t pixel_count, size_t channel_count,
                              float factor, void *sums) {
    for (size_t channel = 0; channel < channel_count; channel += LANES) {
        floats sum = {0};
        for (size_t pixel = 0; pixel < pixel_count; pixel++) {
            sum += (floats)load((const float *)input + pixel * channel_count + channel);
        }
        store((float *)sums + channel, (words)(sum * factor));
    }
}

static void sum_pixels_bytes(const void *input, size_t pixel_count, size_t channel_count,
                             float factor, void *sums) {
    (void)factor;
    for (size_t channel = 0; channel < channel_count; channel += LANES) {
        words sum = {0};
        for (size_t pixel = 0; pixel < pixel_count; pixel++) {
            sum +=
                (words)load_bytes_as_ints((const uint8_t *)input + pixel * channel_count + channel);
        }
        store((int32_t *)sums + channel, sum);
    }
}
