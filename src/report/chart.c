/* Draws a chart. It is narrow, so that its text can still be read on a phone. */
#include "report/chart.h"

#include "report/html.h"

#include <math.h>
#include <stdlib.h>

#define WIDTH 400
#define HEIGHT 260
#define LEFT 62
#define RIGHT (WIDTH - 14)
#define TOP 12
#define BOTTOM (HEIGHT - 42)

/* Past this many, a curve is only its line. */
#define DOT_LIMIT 80

typedef struct axis {
    double low;
    double high;
    bool is_logarithmic;
    double start; /* In the drawing. */
    double end;
} axis;

void chart_add_series(chart *self, const char *name) {
    const char **names =
        arena_grow(&self->memory, self->series_names, self->series_count, sizeof *names);
    if (names != NULL) {
        names[self->series_count++] = name;
        self->series_names = names;
    }
}

void chart_add_point(chart *self, chart_point point) {
    if (!isfinite(point.y) || !isfinite(self->is_logarithmic ? log(point.x) : point.x) ||
        self->series_count == 0) {
        return;
    }
    chart_point *points = arena_grow(&self->memory, self->points, self->point_count, sizeof point);
    if (points != NULL) {
        point.series = self->series_count - 1;
        points[self->point_count++] = point;
        self->points = points;
    }
}

static double scaled(const axis *line, double value) {
    return line->is_logarithmic ? log10(value) : value;
}

static double place(const axis *line, double value) {
    return line->start +
           (scaled(line, value) - line->low) / (line->high - line->low) * (line->end - line->start);
}

static axis axis_of(const chart *self, bool is_x) {
    axis line = {INFINITY, -INFINITY, is_x && self->is_logarithmic, is_x ? LEFT : BOTTOM,
                 is_x ? RIGHT : TOP};
    for (size_t i = 0; i < self->point_count; i++) {
        const double value = scaled(&line, is_x ? self->points[i].x : self->points[i].y);
        line.low = fmin(line.low, value);
        line.high = fmax(line.high, value);
    }
    const double margin = fmax(0.08 * (line.high - line.low),
                               line.is_logarithmic ? 0.1 : 1e-3 * fabs(line.high) + 1e-9);
    line.low -= margin;
    line.high += margin;
    return line;
}

static void write_tick(const axis *line, double value, FILE *out) {
    const double at = place(line, value);
    if (scaled(line, value) < line->low || scaled(line, value) > line->high) {
        return;
    }
    if (line->start == LEFT) {
        fprintf(out,
                "<path class=grid d='M%.1f %dV%d'/><text x=%.1f y=%d text-anchor=middle>%g</text>",
                at, TOP, BOTTOM, at, BOTTOM + 16, value);
    } else {
        fprintf(out,
                "<path class=grid d='M%d %.1fH%d'/><text x=%d y=%.1f text-anchor=end>%g</text>",
                LEFT, at, RIGHT, LEFT - 5, at + 4, value);
    }
}

/* At round numbers, a handful of them. */
static void write_ticks(const axis *line, FILE *out) {
    static const double digits[] = {1, 1.5, 2, 3, 5, 7};
    const double span = line->high - line->low;
    if (line->is_logarithmic) {
        const int stride = span > 2.5 ? 6 : span > 1.1 ? 2 : 1;
        for (int i = 0; i < 6 * ((int)fmin(span, 30) + 2); i += stride) {
            const int decade = i / 6;
            write_tick(line, digits[i % 6] * pow(10, floor(line->low) + decade), out);
        }
        return;
    }
    const double unit = pow(10, floor(log10(span / 6)));
    const double step = unit * (span <= 12 * unit ? 2 : span <= 30 * unit ? 5 : 10);
    for (int i = 0; i <= 6; i++) {
        write_tick(line, (ceil(line->low / step) + i) * step, out);
    }
}

static int compare_points(const void *first, const void *second) {
    const chart_point *a = first;
    const chart_point *b = second;
    return a->series != b->series ? (a->series > b->series) - (a->series < b->series)
                                  : (a->x > b->x) - (a->x < b->x);
}

static void write_series(const chart_point *points, size_t count, const axis *x, const axis *y,
                         FILE *out) {
    fprintf(out, "\n<g class=c%zu><polyline points='", points->series % CHART_COLOR_COUNT);
    for (size_t i = 0; i < count; i++) {
        if (points[i].is_joined) {
            fprintf(out, "%.1f,%.1f ", place(x, points[i].x), place(y, points[i].y));
        }
    }
    fputs("'/>", out);
    for (size_t i = 0; i < count; i++) {
        const chart_point *point = &points[i];
        const double across = place(x, point->x);
        const double down = place(y, point->y);
        if (point->name != NULL) {
            fprintf(out, "<circle cx=%.1f cy=%.1f r=%d%s>", across, down, point->is_marked ? 6 : 4,
                    point->is_joined || point->is_marked ? "" : " class=faint");
            html_write(out, "<title>$</title></circle>", point->name);
        } else if (count <= DOT_LIMIT) {
            fprintf(out, "<circle cx=%.1f cy=%.1f r='2.5'/>", across, down);
        }
        if (point->is_marked && point->name != NULL) {
            const bool is_left = across < (LEFT + RIGHT) / 2.0;
            fprintf(out, "<text class=mark x=%.1f y=%.1f text-anchor=%s>",
                    across + (is_left ? 4 : -4), down + (down < BOTTOM - 24 ? 20 : -10),
                    is_left ? "start" : "end");
            html_write(out, "$</text>", point->name);
        }
    }
    fputs("</g>", out);
}

static void write_figure(chart *self, FILE *out) {
    const axis x = axis_of(self, true);
    const axis y = axis_of(self, false);
    html_write(out, "<figure><figcaption>$</figcaption><svg role=img aria-label='$'", self->title,
               self->title);
    fprintf(out, " viewBox='0 0 %d %d'>", WIDTH, HEIGHT);
    write_ticks(&x, out);
    write_ticks(&y, out);
    fprintf(out, "<text x=%d y=%d text-anchor=middle>", (LEFT + RIGHT) / 2, HEIGHT - 6);
    html_write(out, "$</text>", self->x_title);
    fprintf(out, "<text transform='translate(11 %d) rotate(-90)' text-anchor=middle>",
            (TOP + BOTTOM) / 2);
    html_write(out, "$</text>", self->y_title);
    qsort(self->points, self->point_count, sizeof *self->points, compare_points);
    for (size_t first = 0, end = 0; first < self->point_count; first = end) {
        while (end < self->point_count && self->points[end].series == self->points[first].series) {
            end++;
        }
        write_series(self->points + first, end - first, &x, &y, out);
    }
    fputs("</svg><p class=legend>", out);
    for (size_t i = 0; i < self->point_count && self->series_count > 1; i++) {
        if (i == 0 || self->points[i].series != self->points[i - 1].series) {
            fprintf(out, "<span><i class=c%zu></i>", self->points[i].series % CHART_COLOR_COUNT);
            html_write(out, "$</span> ", self->series_names[self->points[i].series]);
        }
    }
    fputs("</p></figure>\n", out);
}

bool chart_finish(chart *self, FILE *out) {
    const bool is_whole = !self->memory.failed;
    if (self->point_count > 0 && is_whole) {
        write_figure(self, out);
    }
    arena_release(&self->memory);
    return is_whole;
}
