/* Joins embedded files. It works on lines, which clang-format's layout allows: only a label, or a
 * declaration at file scope, starts in the first column with a small letter. */
#include "compiler/library/amalgam.h"

#include "compiler/library/embedded.h"

#include <ctype.h>
#include <string.h>

#define NAME_MARK "@NAME@"

/* These files of the runtime loop over pixels themselves; the others leave that to the kernels. */
#define BUSY_FILES "/preprocess.c /resize.c /boxes.c /head_reader.c /mask.c /picture.c"

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static const char *next_line(const char *line) {
    const char *end = strchrnul(line, '\n');
    return *end == '\0' ? end : end + 1;
}

static const embedded_file *find_file(const char *path) {
    const embedded_file *file = embedded_files;
    while (file->path != NULL && strcmp(file->path, path) != 0) {
        file++;
    }
    return file;
}

static void write_line(const amalgam *self, const char *line) {
    const char *end = next_line(line);
    for (const char *mark;
         (mark = memmem(line, (size_t)(end - line), NAME_MARK, strlen(NAME_MARK))) != NULL;) {
        fprintf(self->out, "%.*s%s", (int)(mark - line), line, self->name);
        line = mark + strlen(NAME_MARK);
    }
    fwrite(line, 1, (size_t)(end - line), self->out);
}

/* The definition of a part starts `const TYPE symbol =`, and its first text is its name. An unused
 * one takes another symbol, which leaves the header's declaration to define the real one. */
static const char *write_unused_part(const amalgam *self, const char *line) {
    char type[32];
    char symbol[64];
    char name[64];
    int length = 0;
    const char *quote = strchrnul(line, '"');
    if (sscanf(line, "const %31[a-z_] %63[a-z0-9_] =%n", type, symbol, &length) == 2 &&
        length > 0 && sscanf(quote, "\"%63[^\"]", name) == 1 &&
        !library_usage_has(self->usage, type, name)) {
        fprintf(self->out, "const %s unused_%s =", type, symbol);
        return line + length;
    }
    return line;
}

static void write_static_line(const amalgam *self, const char *line) {
    static const char *const unchanged[] = {"static ", "typedef ", "struct ", "enum ", "extern \""};
    static const char *const replaced[] = {"extern ", "PARE_API "};
    bool declares = islower((unsigned char)line[0]) || starts_with(line, "PARE_API ");
    declares &= line[strcspn(line, " :\n")] != ':';
    for (size_t i = 0; i < ARRAY_COUNT(unchanged); i++) {
        declares &= !starts_with(line, unchanged[i]);
    }
    declares |= starts_with(line, "struct ") && line[strcspn(line, "(\n")] == '(';
    if (declares) {
        fputs("static ", self->out);
        line = write_unused_part(self, line);
        for (size_t i = 0; i < ARRAY_COUNT(replaced); i++) {
            line += starts_with(line, replaced[i]) ? strlen(replaced[i]) : 0;
        }
    }
    write_line(self, line);
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as our own headers nest. */
void amalgam_add(amalgam *self, const char *path) {
    const embedded_file *file = find_file(path);
    if (file->path == NULL) {
        fprintf(self->out, "#error \"pare was built without %s\"\n", path);
        return;
    }
    if (name_map_get(&self->included, path) != NULL) {
        return;
    }
    if (strstr(file->text, "\n#ifndef PARE_") != NULL) {
        name_map_put(&self->included, self->memory, file->path, (void *)file);
    }
    char word[128];
    for (const char *line = file->text; *line != '\0'; line = next_line(line)) {
        if (line[0] == '#' && sscanf(line, "#include \"%127[^\"]", word) == 1 && word[0] != '@') {
            amalgam_add(self, word);
        } else if (self->usage != NULL) {
            write_static_line(self, line);
        } else {
            write_line(self, line);
        }
    }
    for (const char *line = file->text; *line != '\0' && strstr(path, ".c") != NULL;
         line = next_line(line)) {
        if (line[0] == '#' && self->usage != NULL &&
            sscanf(line, "#define %127[A-Z0-9_]", word) == 1) {
            fprintf(self->out, "#undef %s\n", word);
        }
    }
}

void amalgam_add_folder(amalgam *self, const char *folder, const char *except) {
    for (const embedded_file *file = embedded_files; file->path != NULL; file++) {
        if (starts_with(file->path, folder) && strcmp(strrchr(file->path, '.'), ".c") == 0 &&
            (except == NULL || strcmp(file->path, except) != 0)) {
            const bool is_busy = starts_with(file->path, "runtime/") &&
                                 strstr(BUSY_FILES, strrchr(file->path, '/')) != NULL;
            fputs(is_busy ? "FOR_SPEED\n" : "", self->out);
            amalgam_add(self, file->path);
            fputs(is_busy ? "END_FOR_SPEED\n" : "", self->out);
        }
    }
}

bool amalgam_declares(const char *identifier) {
    static const char *const contexts[][2] = {
        {" ", "("}, {"*", "("}, {"} ", ";"}, {"struct ", " "}};
    for (size_t i = 0; i < ARRAY_COUNT(contexts); i++) {
        char text[256];
        snprintf(text, sizeof text, "%s%s%s", contexts[i][0], identifier, contexts[i][1]);
        for (const embedded_file *file = embedded_files; file->path != NULL; file++) {
            if (strstr(file->text, text) != NULL) {
                return true;
            }
        }
    }
    return false;
}
