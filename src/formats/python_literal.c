/* Reads and writes a Python list or dictionary of strings. Nothing in it is evaluated. */
#include "formats/python_literal.h"

#include "base/bytes.h"
#include "formats/json.h"

#include <stdlib.h>
#include <string.h>
#include <unistr.h>

typedef struct literal_reader {
    const char *next;
    char *spare; /* Where the next name goes. No name is longer than its spelling. */
} literal_reader;

static bool take(literal_reader *in, char mark) {
    in->next += strspn(in->next, " \t\r\n");
    const bool is_there = *in->next == mark;
    in->next += is_there;
    return is_there;
}

/* Reads what follows a backslash. */
static bool read_escape(literal_reader *in) {
    static const char letters[] = "\\'\"nrt";
    static const char meanings[] = "\\'\"\n\r\t";
    const char letter = *in->next++;
    if (letter != '\0' && strchr(letters, letter) != NULL) {
        *in->spare++ = meanings[strchr(letters, letter) - letters];
        return true;
    }
    const size_t digit_count = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    char digits[9] = "";
    if (digit_count == 0 || strspn(in->next, "0123456789abcdefABCDEF") < digit_count) {
        return false;
    }
    memcpy(digits, in->next, digit_count);
    in->next += digit_count;
    const ucs4_t code = (ucs4_t)strtoul(digits, NULL, 16);
    const int length = code == 0 ? -1 : u8_uctomb((uint8_t *)in->spare, code, 4);
    in->spare += MAX(length, 0);
    return length > 0;
}

/* NULL unless a string comes next. */
static const char *read_string(literal_reader *in) {
    if (!take(in, '\'') && !take(in, '"')) {
        return NULL;
    }
    const char quote = in->next[-1];
    const char *name = in->spare;
    for (char letter; (letter = *in->next++) != quote;) {
        if (letter == '\0' || (letter == '\\' && !read_escape(in))) {
            return NULL;
        }
        if (letter != '\\') {
            *in->spare++ = letter;
        }
    }
    *in->spare++ = '\0';
    return name;
}

/* SIZE_MAX unless a number and a colon come next. */
static size_t read_key(literal_reader *in) {
    char *end;
    const unsigned long key = strtoul(in->next, &end, 10);
    const bool has_digits = end > in->next;
    in->next = end;
    return has_digits && take(in, ':') ? key : SIZE_MAX;
}

static bool read_names(literal_reader *in, const char **names, size_t capacity, size_t *count) {
    const bool has_keys = take(in, '{');
    const char closing = has_keys ? '}' : ']';
    if (!has_keys && !take(in, '[')) {
        return false;
    }
    for (*count = 0; !take(in, closing); ++*count) {
        const size_t index = has_keys ? read_key(in) : *count;
        if (index >= capacity || (names[index] = read_string(in)) == NULL ||
            (!take(in, ',') && *in->next != closing)) {
            return false;
        }
    }
    for (size_t i = 0; i < *count; i++) {
        if (i >= capacity || names[i] == NULL) {
            return false;
        }
    }
    return take(in, '\0');
}

pare_status python_names_parse(const char *text, arena *memory, const char ***names, size_t *count,
                               pare_error *error) {
    /* The shortest item is two quotes and a comma. */
    const size_t capacity = strlen(text) / 3 + 1;
    literal_reader in = {text, arena_allocate(memory, strlen(text) + 1, 1)};
    *names = arena_allocate(memory, capacity, sizeof **names);
    if (in.spare == NULL || *names == NULL) {
        return error_out_of_memory(error);
    }
    return read_names(&in, *names, capacity, count)
               ? PARE_OK
               : error_set(error, PARE_BAD_FILE, "it is no Python list or dictionary of names");
}

/* Python reads a JSON string as the same text. */
const char *python_names_format(const char *const *names, size_t count, arena *memory) {
    byte_writer out = {0};
    for (size_t i = 0; i < count && !out.failed; i++) {
        json_t *name = json_text(names[i]);
        char *quoted = json_write(name, JSON_ENCODE_ANY);
        const char *item =
            quoted == NULL ? NULL : arena_format(memory, "%s%zu: %s", i > 0 ? ", " : "", i, quoted);
        out.failed |= item == NULL;
        bytes_write(&out, item, item == NULL ? 0 : strlen(item));
        free(quoted);
        json_decref(name);
    }
    bytes_write(&out, "", 1);
    const char *text = out.failed ? NULL : arena_format(memory, "{%s}", (const char *)out.data);
    free(out.data);
    return text;
}
