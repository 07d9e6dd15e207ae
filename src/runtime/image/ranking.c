/* A binary heap of boxes. */
#include "runtime/image/ranking.h"

static void replace_worst(ranked_box *items, size_t count, ranked_box item) {
    size_t place = 0;
    for (size_t child = 1; child < count; place = child, child = 2 * child + 1) {
        child += child + 1 < count && ranks_below(&items[child + 1], &items[child]);
        if (!ranks_below(&items[child], &item)) {
            break;
        }
        items[place] = items[child];
    }
    items[place] = item;
}

void ranking_offer(box_ranking *best, int limit, ranked_box item) {
    ranked_box *items = best->items;
    if (best->count < (size_t)limit) {
        size_t place = best->count++;
        for (; place > 0 && ranks_below(&item, &items[(place - 1) / 2]); place = (place - 1) / 2) {
            items[place] = items[(place - 1) / 2];
        }
        items[place] = item;
    } else if (ranks_below(&items[0], &item)) {
        replace_worst(items, best->count, item);
    }
}

size_t ranking_finish(box_ranking *best) {
    const size_t count = best->count;
    for (; best->count > 0; best->count--) {
        const ranked_box worst = best->items[0];
        replace_worst(best->items, best->count - 1, best->items[best->count - 1]);
        best->items[best->count - 1] = worst;
    }
    return count;
}
