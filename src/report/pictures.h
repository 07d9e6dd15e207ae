/* Where a report's pictures go. They are the user's own images, so a page holds them only if that
 * is asked for; otherwise they lie in a folder beside it, and stay behind when the page is sent. */
#ifndef PARE_REPORT_PICTURES_H
#define PARE_REPORT_PICTURES_H

#include "formats/json.h"

typedef enum picture_place {
    PICTURES_BESIDE, /* In "report.pictures", for "report.html". */
    PICTURES_INSIDE,
} picture_place;

/* Gives each mistake that has a "thumbnail" the "address" by which the page finds it, and writes
 * the files. It replaces none. */
pare_status report_pictures_place(const json_t *runs, const char *page_path, picture_place place,
                                  pare_error *error);

/* Removes the files that were written for an earlier page of this name, and that these runs do not
 * show. Any other file stays. */
pare_status report_pictures_tidy(const json_t *runs, const char *page_path, pare_error *error);

#endif
