/* Messages, progress bars and results. */
#include "cli/console.h"

#include "base/clock.h"
#include "base/log.h"
#include "formats/text.h"
#include "formats/text_table.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unictype.h>
#include <unistd.h>
#include <unistr.h>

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

static void write_printable(const char *text, FILE *out) {
    char *printable = text_to_printable(text);
    fputs(printable == NULL ? "out of memory" : printable, out);
    free(printable);
}

void console_write_message(const char *prefix, const char *text) {
    console_clear();
    char *printable = text_to_printable(text);
    fprintf(stderr, "%s%s\n", prefix, printable == NULL ? "out of memory" : printable);
    free(printable);
}

static void show_message(void *user, log_level level, const char *text) {
    (void)user;
    console_write_message(level == LOG_WARNING ? "warning: " : "", text);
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
        line[MIN((size_t)(has_size ? window.ws_col : 80), sizeof line) - 1] = '\0';
        fputc('\r', stderr);
        write_printable(line, stderr);
        fputs("\033[K", stderr);
        is_bar_shown = true;
    } else if (clock_seconds() - fmax(last_line_seconds, state->start_seconds) >=
               PLAIN_INTERVAL_SECONDS) {
        console_write_message("", line);
        last_line_seconds = clock_seconds();
    }
}

void console_install(void) {
    const char *kind = getenv("TERM");
    is_terminal = isatty(STDERR_FILENO) && (kind == NULL || strcmp(kind, "dumb") != 0);
    log_set_sink(&(log_sink){.message = show_message, .progress = show_progress});
}

/* Once a result is rendered, a line break in a name cannot be told from the end of a line. */
static bool blank_controls_within(json_t *value) {
    bool is_done = true;
    if (json_is_string(value)) {
        char *text = text_to_printable(json_string_value(value));
        is_done = json_string_set(value, text) == 0;
        free(text);
    }
    for (size_t i = 0; i < json_array_size(value); i++) {
        is_done &= blank_controls_within(json_array_get(value, i));
    }
    const char *key;
    json_t *member;
    json_object_foreach(value, key, member) {
        is_done &= blank_controls_within(member);
    }
    return is_done;
}

bool console_write_result(const step_def *step, json_t *result) {
    char *text = NULL;
    size_t size;
    FILE *rendered = blank_controls_within(result) ? open_memstream(&text, &size) : NULL;
    if (rendered == NULL) {
        return false;
    }
    step->render(result, rendered);
    const bool is_whole = fclose(rendered) == 0 && text != NULL;

    /* Rendering may show a key, or cut a name short in the middle of a character. */
    for (char *rest = is_whole ? text : NULL; rest != NULL;) {
        write_printable(strsep(&rest, "\n"), stdout);
        fputs(rest == NULL ? "" : "\n", stdout);
    }
    free(text);
    return is_whole;
}

bool console_write_json(const json_t *result) {
    char *text = json_write(result, JSON_STYLE);
    if (text == NULL) {
        return false;
    }
    /* JSON has to escape only the control characters below the space, and jansson does no more. */
    ucs4_t character;
    const uint8_t *next;
    for (const uint8_t *at = (uint8_t *)text; (next = u8_next(&character, at)) != NULL; at = next) {
        if (character != '\n' && uc_is_cntrl(character)) {
            printf("\\u%04X", character);
        } else {
            fwrite(at, 1, (size_t)(next - at), stdout);
        }
    }
    putchar('\n');
    free(text);
    return true;
}
