/* The text of --help. */
#include "cli/help.h"

#include "cli/workers.h"
#include "formats/text_table.h"
#include "steps/table.h"
#include "workflow/call.h"

#include <string.h>

#define HELP_COLUMN 28

void help_write_overview(FILE *out) {
    fputs("pare makes a vision model small and fast.\n\n"
          "usage: pare COMMAND [ARGUMENT...]\n",
          out);
    const step_heading *heading = step_headings;
    for (const step_def *const *step = step_table; *step != NULL; step++) {
        if (*step == heading->first) {
            fprintf(out, "\n%s:\n", heading++->job);
        }
        fprintf(out, "  %-10s %s\n", (*step)->name, (*step)->summary);
    }
    fprintf(out, "\nComing from NVIDIA TAO:\n  %-10s %s\n", "tao",
            "The commands of its classification workflow");
    fputs("\nTo begin: pare init --data FOLDER && pare run pipeline.yaml\n"
          "'pare COMMAND --help' lists a command's options; 'pare --version' gives the release.\n",
          out);
}

option_phrase option_usage(const step_option *option) {
    static const char *const placeholders[] = {
        [OPTION_FLAG] = "",        [OPTION_INTEGER] = " N",          [OPTION_NUMBER] = " X",
        [OPTION_TEXT] = " TEXT",   [OPTION_CHOICE] = " NAME",        [OPTION_INPUT] = " PATH",
        [OPTION_MODEL] = " MODEL", [OPTION_INPUT_OR_NAME] = " NAME", [OPTION_OUTPUT] = " PATH",
    };
    bool is_on = option->type == OPTION_FLAG && option->fallback != NULL &&
                 strcmp(option->fallback, "true") == 0;
    option_phrase usage;
    if (option->is_positional) {
        snprintf(usage.text, sizeof usage.text, "%.99s%s", option_label(option).text,
                 option->is_list ? "..." : "");
    } else {
        snprintf(usage.text, sizeof usage.text, "--%s%s%s", is_on ? "[no-]" : "", option->name,
                 placeholders[option->type]);
    }
    return usage;
}

static void write_entry(char letter, const char *usage, const char *help, FILE *out) {
    int width =
        letter == '\0' ? fprintf(out, "  %s", usage) : fprintf(out, "  -%c, %s", letter, usage);
    fputs(width + 2 > HELP_COLUMN ? "\n" : "", out);
    fprintf(out, "%*s", width + 2 > HELP_COLUMN ? HELP_COLUMN : HELP_COLUMN - width, "");
    text_write_wrapped(help, HELP_COLUMN, out);
}

help_text option_help(const step_option *option) {
    bool shows_domain = option->type == OPTION_CHOICE || option->max != 0;
    help_text help;
    snprintf(help.text, sizeof help.text, "%s%s%s%s%s%s", option->help, shows_domain ? "; " : "",
             shows_domain ? option_domain(option).text : "",
             option->is_list && !option->is_positional ? "; may be repeated" : "",
             option->fallback != NULL ? "; default " : "",
             option->fallback != NULL ? option->fallback : "");
    return help;
}

static void write_option(const step_option *option, FILE *out) {
    char usage[512];
    const bool has_alias = option->aliases != NULL;
    snprintf(usage, sizeof usage, "%s%s%s", has_alias ? option->aliases[0] : "",
             has_alias ? ", " : "", option_usage(option).text);
    write_entry(option->letter, usage, option_help(option).text, out);
}

help_text step_usage(const step_def *step) {
    help_text usage;
    char *end = usage.text + sizeof usage.text;
    snprintf(usage.text, sizeof usage.text, "pare %s", step->name);
    const step_option *option;
    for (size_t i = 0; (option = step_option_at(step, i)) != NULL; i++) {
        char *next = strchr(usage.text, '\0');
        if (option->is_required || option->is_positional) {
            snprintf(next, (size_t)(end - next), option->is_required ? " %s" : " [%s]",
                     option_usage(option).text);
        }
    }
    return usage;
}

void help_write_step(const step_def *step, FILE *out) {
    fprintf(out, "%s.\n\nusage: %s [OPTION...]\n", step->summary, step_usage(step).text);
    if (step->example != NULL) {
        fprintf(out, "example: pare %s %s\n", step->name, step->example);
    }
    fputc('\n', out);
    const step_option *option;
    for (size_t i = 0; (option = step_option_at(step, i)) != NULL; i++) {
        write_option(option, out);
    }
    if (step->ranks != RANKS_UNUSED) {
        write_entry('\0', "--workers N", WORKERS_HELP, out);
    }
    write_entry('\0', "--json", JSON_HELP, out);
    write_entry('h', "--help", "show this text", out);
}
