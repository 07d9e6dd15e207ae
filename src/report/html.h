/* Writes HTML and SVG. A failure to write stays on the stream. */
#ifndef PARE_REPORT_HTML_H
#define PARE_REPORT_HTML_H

#include "base/common.h"

#include <stdio.h>

/* Copies the markup as it is, with each $ in it replaced by the next argument, which is text and is
 * escaped. This is the only way by which users' text gets into a page. */
void html_write(FILE *out, const char *markup, ...);

#endif
