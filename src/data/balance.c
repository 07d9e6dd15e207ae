/* Counts the images of each class, and derives the weights and margins from that. */
#include "data/balance.h"

#include "data/layouts/annotations.h"

#include <math.h>

/* A margin falls with the fourth root of its class's images (Cao and others, 2019). This factor
 * gives 6 images a margin of 1.9 over 240. On flowers, 1.5 is best for a new network and 2.5 for
 * fine-tuning. */
#define MARGIN_FACTOR 5

/* An entry's labels: its own, or those of its boxes. Some may be LABEL_NONE. */
static size_t label_count(const dataset_entry *entry) {
    return entry->annotation == NULL ? 1 : entry->annotation->box_count;
}

static int32_t label_at(const dataset_entry *entry, size_t index) {
    return entry->annotation == NULL ? entry->label : entry->annotation->boxes[index].box.label;
}

typedef struct class_tally {
    size_t image_count;
    const dataset_entry *latest; /* An image with several boxes of the class counts once. */
} class_tally;

pare_status dataset_balance(const dataset *data, arena *memory, class_balance *out,
                            pare_error *error) {
    class_tally *classes = arena_allocate(memory, dataset_class_count(data), sizeof *classes);
    *out = (class_balance){
        .ratio = 1,
        .image_weights = arena_allocate(memory, dataset_count(data), sizeof(float)),
        .margins = arena_allocate(memory, dataset_class_count(data), sizeof(float))};
    if (memory->failed) {
        return error_out_of_memory(error);
    }
    size_t largest = 1;
    for (const dataset_entry *entry = data->entries; entry < data->entries + data->count; entry++) {
        for (size_t k = 0; k < label_count(entry); k++) {
            const int32_t label = label_at(entry, k);
            if (label != LABEL_NONE && classes[label].latest != entry) {
                classes[label] = (class_tally){classes[label].image_count + 1, entry};
                largest = MAX(largest, classes[label].image_count);
            }
        }
    }
    for (size_t i = 0; i < dataset_class_count(data); i++) {
        const double count =
            (double)(classes[i].image_count > 0 ? classes[i].image_count : largest);
        out->margins[i] =
            (float)(MARGIN_FACTOR * (pow(count, -0.25) - pow((double)largest, -0.25)));
    }
    for (size_t i = 0; i < data->count; i++) {
        double rarity = 1;
        for (size_t k = 0; k < label_count(&data->entries[i]); k++) {
            const int32_t label = label_at(&data->entries[i], k);
            if (label != LABEL_NONE) {
                rarity = fmax(rarity, (double)largest / (double)classes[label].image_count);
            }
        }
        out->ratio = fmax(out->ratio, rarity);
        out->image_weights[i] = (float)(dataset_truth(data) == TRUTH_LABEL ? rarity : sqrt(rarity));
    }
    return PARE_OK;
}
