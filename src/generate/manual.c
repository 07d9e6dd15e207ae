/* The man page, which says what --help does. */
#include "cli/help.h"
#include "cli/workers.h"
#include "generate/generate.h"
#include "workflow/call.h"

static const char opening[] =
    ".TH PARE 1 \"\" \"pare " PARE_VERSION "\"\n.nh\n.ad l\n"
    ".SH NAME\npare \\- make vision models small and fast\n"
    ".SH SYNOPSIS\n.B pare\n.I COMMAND\n.RI [ ARGUMENT ...]\n"
    ".SH DESCRIPTION\n"
    "pare trains, prunes, quantizes, compiles, measures and serves models for classification, "
    "detection and segmentation.\nTo begin with a folder of images:\n"
    ".PP\n.EX\npare init \\-\\-data FOLDER && pare run pipeline.yaml\n.EE\n"
    ".SH OPTIONS\nEvery command takes these.\n";

static const char closing[] =
    ".SS tao\nThe commands of NVIDIA TAO's classification workflow, which\n"
    ".B pare tao \\-\\-help\nlists.\n"
    ".SH EXIT STATUS\n0 when done, 1 after a failure or an interruption, and 2 for wrong usage.\n"
    ".SH SEE ALSO\nThe manual in share/doc/pare, beneath the same prefix as this page.\n";

/* The mark in front keeps a dot or an apostrophe from starting a request. */
static void write_text(const char *text, FILE *out) {
    fputs("\\&", out);
    for (; *text != '\0'; text++) {
        const char *special = *text == '-'    ? "\\-"
                              : *text == '\\' ? "\\e"
                              : *text == '`'  ? "\\(ga"
                                              : NULL;
        fputs(special != NULL ? special : (const char[]){*text, '\0'}, out);
    }
}

static void write_entry(char letter, const char *usage, const char *help, FILE *out) {
    fputs(".TP\n\\fB", out);
    if (letter != '\0') {
        fprintf(out, "\\-%c, ", letter);
    }
    write_text(usage, out);
    fputs("\\fR\n", out);
    write_text(help, out);
    fputc('\n', out);
}

static void write_option(const step_option *option, FILE *out) {
    write_entry(option->letter, option_usage(option).text, option_help(option).text, out);
}

static void write_step(const step_def *step, FILE *out) {
    fprintf(out, ".SS %s\n", step->name);
    write_text(step->summary, out);
    fputs(".\n.PP\n\\fB", out);
    write_text(step_usage(step).text, out);
    fputs("\\fR\n", out);
    if (step->example != NULL) {
        fprintf(out, ".PP\nFor example: pare %s ", step->name);
        write_text(step->example, out);
        fputc('\n', out);
    }
    for (const step_option *option = step->options; option != NULL && option->name != NULL;
         option++) {
        write_option(option, out);
    }
    if (step->ranks != RANKS_UNUSED) {
        write_entry('\0', "--workers N", WORKERS_HELP, out);
    }
}

void generate_manual(const step_def *const *table, FILE *out) {
    fputs(opening, out);
    const step_def bare = {0};
    for (size_t i = 0; i < step_option_count(&bare); i++) {
        write_option(step_option_at(&bare, i), out);
    }
    write_entry('\0', "--json", JSON_HELP, out);
    write_entry('h', "--help", "show the command's options", out);
    fputs(".SH COMMANDS\n", out);
    for (; *table != NULL; table++) {
        write_step(*table, out);
    }
    fputs(closing, out);
}
