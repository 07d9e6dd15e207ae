/* The report: one page of HTML, and its pictures. */
#ifndef PARE_REPORT_PAGE_H
#define PARE_REPORT_PAGE_H

#include "report/pictures.h"

/* Each run is the stored result of `run`, `optimize` or `tune`, with a "title" and whichever of
 * these there are:
 * - "before", "after": the figures of two models, as a stage has them;
 * - "curves": results of `train`, each with its "name" and "points" [{"epoch", "loss",
 * "accuracy"}];
 * - "layers": the "changes" of an analysis, each with its "error" and "ms";
 * - "evaluation": a result of `evaluate`, whose mistakes have a "thumbnail" in base64. */
pare_status report_page_save(const json_t *runs, const char *path, picture_place place,
                             pare_error *error);

/* Whether the file is such a page. */
bool file_is_report(const char *path);

typedef struct report_sentence {
    char text[512];
} report_sentence;

/* What the unseen images say, from a result of `optimize`. */
report_sentence report_drop_text(const json_t *result);

/* That the best model takes images of another size than the original, if it does; else "". */
report_sentence report_size_text(const json_t *result);

#endif
