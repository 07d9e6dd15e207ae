/* Keeps the best of many scored boxes. */
#ifndef PARE_RUNTIME_IMAGE_RANKING_H
#define PARE_RUNTIME_IMAGE_RANKING_H

#include "base/common.h"

typedef struct ranked_box {
    float score;
    int32_t index;
    int32_t class_index;
} ranked_box;

/* A heap of the best so far, with the worst of them on top. */
typedef struct box_ranking {
    ranked_box *items;
    size_t count;
} box_ranking;

static inline bool ranks_below(const ranked_box *a, const ranked_box *b) {
    return a->score < b->score || (a->score == b->score && a->index > b->index);
}

/* The items have room for `limit`. */
void ranking_offer(box_ranking *best, int limit, ranked_box item);

/* Leaves the items best first and the ranking empty, and returns how many there are. */
size_t ranking_finish(box_ranking *best);

#endif
