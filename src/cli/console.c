/* Messages and progress bars. */
#include "cli/console.h"

#include "base/clock.h"
#include "base/log.h"
#include "formats/text.h"
#include "workflow/text_table.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define BAR_WIDTH 20
#define PLAIN_INTERVAL_SECONDS 15

static bool is_terminal;
static bool is_bar_shown;
static double last_line_seconds;

void console_clear(void) {
    if (is_bar_shown) {
        fputs("\r\033[K", stderr);
        is_bar_shown = false;
    }
}

static void show_message(void *user, log_level level, const char *text) {
    (void)user;
    char line[2048];
    snprintf(line, sizeof line, "%s", text);
    text_blank_controls(line);
    console_clear();
    fprintf(stderr, "%s%s\n", level == LOG_WARNING ? "warning: " : "", line);
}

/* "epoch 2/7 [########            ]  41%  1 min 5 s left  loss 0.31" */
static void describe_progress(const progress *state, char *line, size_t line_bytes) {
    char amount[64];
    if (state->total > 0) {
        double share = CLAMP((double)state->done / (double)state->total, 0, 1);
        char bar[BAR_WIDTH + 1] = "";
        memset(bar, '#', (size_t)(share * BAR_WIDTH));
        int length = is_terminal ? snprintf(amount, sizeof amount, "[%-*s] ", BAR_WIDTH, bar) : 0;
        snprintf(amount + length, sizeof amount - length, "%3.0f%%", floor(100 * share));
    } else {
        snprintf(amount, sizeof amount, "%s", count_text((double)state->done).text);
    }
    char left[64] = "";
    if (state->seconds_left >= 0) {
        snprintf(left, sizeof left, "  %s left", duration_text(state->seconds_left).text);
    }
    snprintf(line, line_bytes, "%s %s%s%s%s", state->label, amount, left,
             state->detail[0] == '\0' ? "" : "  ", state->detail);
    text_blank_controls(line);
}

static void show_progress(void *user, const progress *state) {
    (void)user;
    if (state->finished) {
        console_clear();
        return;
    }
    char line[512];
    describe_progress(state, line, sizeof line);
    if (is_terminal) {
        /* A line that wrapped could not be drawn over. */
        struct winsize window;
        bool has_size = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0;
        fprintf(stderr, "\r%.*s\033[K", (has_size ? window.ws_col : 80) - 1, line);
        is_bar_shown = true;
    } else if (clock_seconds() - fmax(last_line_seconds, state->start_seconds) >=
               PLAIN_INTERVAL_SECONDS) {
        fprintf(stderr, "%s\n", line);
        last_line_seconds = clock_seconds();
    }
}

void console_install(void) {
    const char *kind = getenv("TERM");
    is_terminal = isatty(STDERR_FILENO) && (kind == NULL || strcmp(kind, "dumb") != 0);
    log_set_sink(&(log_sink){.message = show_message, .progress = show_progress});
}
