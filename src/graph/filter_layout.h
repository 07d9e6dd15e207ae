/* Where the filters of a layer lie among its weights. */
#ifndef PARE_GRAPH_FILTER_LAYOUT_H
#define PARE_GRAPH_FILTER_LAYOUT_H

#include "base/common.h"

/* A layer's weights are [size / run][count][run]. */
typedef struct filter_layout {
    int64_t count;
    int64_t size;
    int64_t run;
} filter_layout;

/* Where an element of a filter lies. Elements are in the order of their input channels. */
SHARED_INLINE int64_t filter_element(filter_layout filters, int64_t filter, int64_t element) {
    if (filters.run == filters.size) {
        return filter * filters.size + element;
    }
    return (element / filters.run * filters.count + filter) * filters.run + element % filters.run;
}

#endif
