/* Stratified subsets. Both kinds draw a lot for each image, and rank the lots within its class. */
#include "data/subset.h"

#include "base/random.h"
#include "data/overlap.h"

#include <stdlib.h>
#include <string.h>

/* Models are validated on the images that these two pick, so neither may ever change. */
#define SUBSET_SEED 0
#define HELD_OUT_DIVISOR 5

typedef struct lot {
    size_t group; /* What is sorted by first. */
    uint64_t number;
    size_t index;
} lot;

static int compare_lots(const void *first, const void *second) {
    const lot *a = first;
    const lot *b = second;
    if (a->group != b->group) {
        return a->group < b->group ? -1 : 1;
    }
    if (a->number != b->number) {
        return a->number < b->number ? -1 : 1;
    }
    return (a->index > b->index) - (a->index < b->index);
}

/* A list may name images that lie elsewhere. */
static const char *name_beneath(const char *path, const char *root) {
    return strncmp(path, root, strlen(root)) == 0 ? path + strlen(root) : basename(path);
}

/* Sorted by class and then by chance; for free(). Without a root, lots follow from positions. */
static lot *draw_lots(const dataset *data, const char *root) {
    lot *lots = calloc(MAX(data->count, 1), sizeof *lots);
    for (size_t i = 0; lots != NULL && i < data->count; i++) {
        const dataset_entry *entry = &data->entries[i];
        random_stream random =
            root == NULL
                ? random_open(SUBSET_SEED, "spread", i, 0)
                : random_open(SUBSET_SEED, name_beneath(entry->path, root), entry->record, 0);
        lots[i] = (lot){(size_t)entry->label, random_next(&random), i};
    }
    if (lots != NULL) {
        qsort(lots, data->count, sizeof *lots, compare_lots);
    }
    return lots;
}

static size_t group_size(const lot *lots, size_t count) {
    size_t size = 1;
    while (size < count && lots[size].group == lots[0].group) {
        size++;
    }
    return size;
}

pare_status dataset_hold_out(dataset *data, const char *root, bool keeps_held_out,
                             pare_error *error) {
    lot *lots = draw_lots(data, root);
    dataset_entry *others = calloc(MAX(data->count, 1), sizeof *others);
    size_t other_count = 0;
    pare_status status = PARE_OK;
    if (lots == NULL || others == NULL) {
        status = error_out_of_memory(error);
        goto done;
    }
    for (size_t first = 0, size; first < data->count; first += size) {
        size = group_size(lots + first, data->count - first);
        size_t held_out = size < 2 ? 0 : MAX((size + HELD_OUT_DIVISOR / 2) / HELD_OUT_DIVISOR, 1);
        for (size_t rank = 0; rank < size; rank++) {
            if ((rank < held_out) != keeps_held_out) {
                dataset_entry *entry = &data->entries[lots[first + rank].index];
                others[other_count++] = *entry;
                entry->path = NULL;
            }
        }
    }
    dataset_drop_pathless(data);
    if (!keeps_held_out) {
        status = dataset_drop_shared(data, others, other_count,
                                     "the fifth that is set aside for validation", error);
    }

done:
    free(lots);
    free(others);
    return status;
}

pare_status dataset_keep_half(dataset *data, dataset_half half, pare_error *error) {
    lot *lots = draw_lots(data, NULL);
    if (lots == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = half == HALF_FIRST; i < data->count; i += 2) {
        data->entries[lots[i].index].path = NULL;
    }
    free(lots);
    dataset_drop_pathless(data);
    return PARE_OK;
}

pare_status dataset_spread(const dataset *data, size_t count, size_t *indices, pare_error *error) {
    lot *lots = draw_lots(data, NULL);
    if (lots == NULL) {
        return error_out_of_memory(error);
    }
    /* Sorted by rank, the first of every class come before any second. */
    for (size_t first = 0, size; first < data->count; first += size) {
        size = group_size(lots + first, data->count - first);
        for (size_t rank = 0; rank < size; rank++) {
            lots[first + rank].group = rank;
        }
    }
    qsort(lots, data->count, sizeof *lots, compare_lots);

    for (size_t i = 0; i < count; i++) {
        lots[i].group = lots[i].index;
    }
    qsort(lots, count, sizeof *lots, compare_lots);
    for (size_t i = 0; i < count; i++) {
        indices[i] = lots[i].index;
    }
    free(lots);
    return PARE_OK;
}
