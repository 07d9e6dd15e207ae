/* The tables of one run. Each writes nothing for a run that lacks its figures. */
#ifndef PARE_REPORT_DETAILS_H
#define PARE_REPORT_DETAILS_H

#include "formats/json.h"
#include "formats/text_table.h"

/* A figure that stages may have. */
typedef struct stage_figure {
    const char *key;
    const char *heading;
    figure_label (*format)(double value);
    const char *gain; /* The word for less of it; NULL for a share, which changes by points. */
} stage_figure;

/* Ends with {0}. */
extern const stage_figure stage_figures[];

/* A dash where the row lacks the figure. */
figure_label stage_figure_text(const stage_figure *figure, const json_t *row);

void report_write_stages(const json_t *run, FILE *out);
void report_write_trials(const json_t *run, FILE *out);
void report_write_layers(const json_t *run, FILE *out);
void report_write_classes(const json_t *run, FILE *out);
void report_write_confusion(const json_t *run, FILE *out);
void report_write_mistakes(const json_t *run, FILE *out);

#endif
