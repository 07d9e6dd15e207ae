/* Encodes masks as runs. */
#include "data/box_details.h"

/* The text has five bits in each letter, and a sixth that says whether more follow. */
#define LETTER_BITS 5
#define MORE_LETTERS 32
#define LETTERS_PER_RUN 13

static void add_run(run_mask *mask, int64_t length, arena *memory) {
    int64_t *runs = arena_grow(memory, mask->runs, mask->run_count, sizeof *runs);
    if (runs != NULL) {
        mask->runs = runs;
        runs[mask->run_count++] = length;
    }
}

/* From the fourth on, a run is given as its difference from the one before the last. Numbers are in
 * two's complement, from the lowest bits up. */
static const char *spell_runs(const run_mask *mask, arena *memory) {
    char *text = arena_allocate(memory, mask->run_count + 1, LETTERS_PER_RUN);
    char *next = text;
    for (size_t i = 0; i < mask->run_count && text != NULL; i++) {
        int64_t rest = mask->runs[i] - (i > 2 ? mask->runs[i - 2] : 0);
        for (; rest < -MORE_LETTERS / 2 || rest >= MORE_LETTERS / 2; rest >>= LETTER_BITS) {
            *next++ = (char)('0' + MORE_LETTERS + (rest & (MORE_LETTERS - 1)));
        }
        *next++ = (char)('0' + (rest & (MORE_LETTERS - 1)));
    }
    return text;
}

run_mask run_mask_encode(const image_view *part, int left, int top, int width, int height,
                         arena *memory) {
    run_mask mask = {0};
    int64_t covered = 0; /* The pixels that the runs so far stand for. */
    for (int x = 0; x < part->width; x++) {
        for (int y = 0; y < part->height; y++) {
            if (part->pixels[(size_t)y * part->row_bytes + (size_t)x] == 0) {
                continue;
            }
            const int64_t place = (int64_t)(left + x) * height + top + y;
            if (place > covered || mask.run_count == 0) {
                add_run(&mask, place - covered, memory);
                add_run(&mask, 1, memory);
            } else {
                mask.runs[mask.run_count - 1]++;
            }
            covered = place + 1;
            mask.area++;
        }
    }
    if (covered < (int64_t)width * height) {
        add_run(&mask, (int64_t)width * height - covered, memory);
    }
    mask.text = spell_runs(&mask, memory);
    return mask;
}
