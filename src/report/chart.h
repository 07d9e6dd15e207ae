/* Charts, as inline SVG. */
#ifndef PARE_REPORT_CHART_H
#define PARE_REPORT_CHART_H

#include "base/arena.h"

#include <stdio.h>

/* The page's style has this many, for the series in turn. */
#define CHART_COLOR_COUNT 6

typedef struct chart_point {
    double x;
    double y;
    const char *name; /* Shown on hovering; or NULL. */
    size_t series;
    bool is_joined; /* A line goes through such points of a series, from left to right. */
    bool is_marked; /* Drawn larger, with its name. */
} chart_point;

/* Starts with the members up to `is_logarithmic`. Points that are not finite are left out. */
typedef struct chart {
    const char *title;
    const char *x_title;
    const char *y_title;
    bool is_logarithmic; /* The x axis. */

    arena memory;
    const char **series_names;
    size_t series_count;
    chart_point *points;
    size_t point_count;
} chart;

/* Starts a series, to which the next points belong. Text is borrowed. */
void chart_add_series(chart *self, const char *name);
void chart_add_point(chart *self, chart_point point);

/* Writes a figure, unless there are no points, and releases the chart. False when out of memory. */
bool chart_finish(chart *self, FILE *out);

#endif
