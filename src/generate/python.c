/* The module pare._steps. An option that is left at None keeps its default in the library. */
#include "cli/help.h"
#include "generate/generate.h"
#include "workflow/call.h"

static void write_name(const step_option *option, FILE *out) {
    for (const char *letter = option->name; *letter != '\0'; letter++) {
        fputc(*letter == '-' ? '_' : *letter, out);
    }
}

static void write_item_type(const step_option *option, FILE *out) {
    static const char *const names[] = {[OPTION_FLAG] = "bool",
                                        [OPTION_INTEGER] = "int",
                                        [OPTION_NUMBER] = "float",
                                        [OPTION_TEXT] = "str"};
    if (option->type != OPTION_CHOICE) {
        fputs(option->type < ARRAY_COUNT(names) ? names[option->type] : "Path", out);
        return;
    }
    for (const char *const *choice = option->choices; *choice != NULL; choice++) {
        fprintf(out, "%s\"%s\"", choice == option->choices ? "Literal[" : ", ", *choice);
    }
    fputc(']', out);
}

static void write_parameters(const step_def *step, bool are_positional, FILE *out) {
    const step_option *option;
    for (size_t i = 0; (option = step_option_at(step, i)) != NULL; i++) {
        if (option->is_positional != are_positional) {
            continue;
        }
        fputs("    ", out);
        write_name(option, out);
        fputs(": ", out);
        write_item_type(option, out);
        if (option->is_list) {
            fputs(" | Sequence[", out);
            write_item_type(option, out);
            fputc(']', out);
        }
        fputs(option->is_required ? ",\n" : " | None = None,\n", out);
    }
}

static void write_function(const step_def *step, FILE *out) {
    fprintf(out, "\n\ndef %s(\n", step->name);
    write_parameters(step, true, out);
    fputs("    *,\n", out);
    write_parameters(step, false, out);
    fprintf(out, ") -> Result:\n    r\"\"\"%s.\n\n", step->summary);
    const step_option *option;
    for (size_t i = 0; (option = step_option_at(step, i)) != NULL; i++) {
        fputs("    ", out);
        write_name(option, out);
        fprintf(out, ": %s\n", option_help(option).text);
    }
    fprintf(out, "    \"\"\"\n    return run_step(\"%s\", {\n", step->name);
    for (size_t i = 0; (option = step_option_at(step, i)) != NULL; i++) {
        fprintf(out, "        \"%s\": ", option->name);
        write_name(option, out);
        fputs(",\n", out);
    }
    fputs("    })\n", out);
}

void generate_python(const step_def *const *table, FILE *out) {
    fputs("\"\"\"pare's commands. The build makes this file from their table.\"\"\"\n\n"
          "from collections.abc import Sequence\nfrom typing import Literal\n\n"
          "from pare._call import Path, Result, run_step\n\n__all__ = [\n",
          out);
    for (const step_def *const *step = table; *step != NULL; step++) {
        fprintf(out, "    \"%s\",\n", (*step)->name);
    }
    fputs("]\n", out);
    for (; *table != NULL; table++) {
        write_function(*table, out);
    }
}
