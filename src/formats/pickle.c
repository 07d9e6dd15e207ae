/* Pickle's stack machine. The opcodes are those of Python's pickletools. */
#include "formats/pickle.h"

#include <string.h>

typedef struct machine {
    byte_reader *reader;
    arena *memory;
    pickle_object **stack; /* NULL stands for a mark. */
    size_t depth;
    size_t capacity;
    pickle_object **memo;
    size_t memo_count;
    size_t object_count;
    pickle_object spare; /* Stands in for what is missing, once the reader has failed. */
} machine;

const pickle_object *pickle_item(const pickle_object *container, size_t index) {
    static const pickle_object none = {.text = ""};
    return container != NULL && index < container->count ? container->items[index] : &none;
}

static void append(machine *state, pickle_object ***list, size_t *count, pickle_object *item) {
    pickle_object **grown = arena_grow(state->memory, *list, *count, sizeof(pickle_object *));
    state->object_count++;
    if (grown != NULL) {
        *list = grown;
        grown[(*count)++] = item;
    }
}

static void push(machine *state, pickle_object *item) {
    if (state->depth == state->capacity) {
        append(state, &state->stack, &state->capacity, item);
    }
    if (state->depth < state->capacity) {
        state->stack[state->depth++] = item;
    }
}

static pickle_object *top(machine *state) {
    const bool is_there = state->depth > 0 && state->stack[state->depth - 1] != NULL;
    state->reader->failed |= !is_there;
    return is_there ? state->stack[state->depth - 1] : &state->spare;
}

static pickle_object *pop(machine *state) {
    pickle_object *item = top(state);
    state->depth -= state->depth > 0;
    return item;
}

static pickle_object *create(machine *state, pickle_object value) {
    value.text = value.text == NULL ? "" : value.text;
    pickle_object *item = arena_copy(state->memory, &value, 1, sizeof value);
    state->object_count++;
    return item == NULL ? &state->spare : item;
}

static void push_new(machine *state, pickle_object value) {
    push(state, create(state, value));
}

/* Only the low eight bytes of a longer number count. */
static uint64_t read_number(machine *state, size_t size) {
    const uint8_t *bytes = bytes_read(state->reader, size, 1);
    uint64_t number = 0;
    for (size_t i = 0; bytes != NULL && i < MIN(size, sizeof number); i++) {
        number |= (uint64_t)bytes[i] << (8 * i);
    }
    return number;
}

static void push_integer(machine *state, size_t size, bool is_signed) {
    uint64_t number = read_number(state, size);
    if (is_signed && size > 0 && size < sizeof number && number >> (8 * size - 1) != 0) {
        number |= UINT64_MAX << (8 * size);
    }
    push_new(state, (pickle_object){.kind = PICKLE_INTEGER, .integer = (int64_t)number});
}

/* Unlike integers, floats are stored with their highest byte first. */
static void push_real(machine *state) {
    const uint64_t bits = __builtin_bswap64(read_number(state, sizeof bits));
    pickle_object value = {.kind = PICKLE_REAL};
    memcpy(&value.real, &bits, sizeof bits);
    push_new(state, value);
}

static const char *read_text(machine *state, size_t size) {
    const char *bytes = bytes_read(state->reader, size, 1);
    const char *text =
        bytes == NULL ? NULL : arena_format(state->memory, "%.*s", (int)MIN(size, 4096), bytes);
    return text == NULL ? "" : text;
}

static void push_text(machine *state, size_t length_bytes) {
    push_new(state, (pickle_object){.kind = PICKLE_TEXT,
                                    .text = read_text(state, read_number(state, length_bytes))});
}

static const char *read_line(machine *state) {
    const uint8_t *end = memchr(state->reader->next, '\n', state->reader->left);
    const char *line =
        read_text(state, end == NULL ? SIZE_MAX : (size_t)(end - state->reader->next));
    read_number(state, 1);
    return line;
}

static void push_global(machine *state, bool is_on_stack) {
    const char *first = is_on_stack ? pop(state)->text : read_line(state);
    const char *second = is_on_stack ? pop(state)->text : read_line(state);
    push_new(state, (pickle_object){.kind = PICKLE_GLOBAL,
                                    .text = arena_format(state->memory, "%s.%s",
                                                         is_on_stack ? second : first,
                                                         is_on_stack ? first : second)});
}

#define TO_MARK SIZE_MAX

/* Moves the top `count` objects, or those above the last mark, into a new container or else into
 * the one beneath them. */
static void collect(machine *state, size_t count, bool is_new, bool has_keys) {
    size_t first = state->depth;
    while (first > 0 && state->stack[first - 1] != NULL && state->depth - first < count) {
        first--;
    }
    const size_t end = state->depth;
    if (count == TO_MARK ? first == 0 : end - first != count) {
        state->reader->failed = true;
        return;
    }
    state->depth = first - (count == TO_MARK);
    pickle_object *container =
        is_new ? create(state, (pickle_object){.kind = PICKLE_CONTAINER}) : top(state);
    container->has_keys |= has_keys;
    for (size_t i = first; i < end; i++) {
        append(state, &container->items, &container->count, state->stack[i]);
    }
    if (is_new) {
        push(state, container);
    }
}

/* Picklers number the memo's entries in order, from 0 or from 1. */
static void remember(machine *state, uint64_t index) {
    state->reader->failed |= index > state->memo_count + 1;
    for (int i = 0; i < 2 && index >= state->memo_count; i++) {
        append(state, &state->memo, &state->memo_count, top(state));
    }
    if (index < state->memo_count) {
        state->memo[index] = top(state);
    }
}

static void recall(machine *state, uint64_t index) {
    state->reader->failed |= index >= state->memo_count;
    push(state, index < state->memo_count ? state->memo[index] : &state->spare);
}

static void push_call(machine *state) {
    pickle_object *arguments = pop(state);
    push_new(state,
             (pickle_object){.kind = PICKLE_CALL, .source = pop(state), .arguments = arguments});
}

/* Each gives false for an opcode that is not its own. */
static bool run_literal(machine *state, unsigned opcode) {
    static const struct {
        uint8_t opcode;
        uint8_t size; /* Of the value, or for text of its length. */
        pickle_kind kind;
    } literals[] = {
        {'N', 0, PICKLE_OTHER},     {0x88, 0, PICKLE_OTHER},     {0x89, 0, PICKLE_OTHER},
        {'G', 8, PICKLE_REAL},      {'K', 1, PICKLE_INTEGER},    {'M', 2, PICKLE_INTEGER},
        {'J', 4, PICKLE_INTEGER},   {'U', 1, PICKLE_TEXT},       {'C', 1, PICKLE_TEXT},
        {0x8C, 1, PICKLE_TEXT},     {'X', 4, PICKLE_TEXT},       {'T', 4, PICKLE_TEXT},
        {'B', 4, PICKLE_TEXT},      {0x8D, 8, PICKLE_TEXT},      {0x8E, 8, PICKLE_TEXT},
        {0x96, 8, PICKLE_TEXT},     {']', 0, PICKLE_CONTAINER},  {')', 0, PICKLE_CONTAINER},
        {'}', 0, PICKLE_CONTAINER}, {0x8F, 0, PICKLE_CONTAINER},
    };
    for (size_t i = 0; i < ARRAY_COUNT(literals); i++) {
        if (literals[i].opcode != opcode) {
            continue;
        }
        if (literals[i].kind == PICKLE_INTEGER) {
            push_integer(state, literals[i].size, opcode == 'J');
        } else if (literals[i].kind == PICKLE_REAL) {
            push_real(state);
        } else if (literals[i].kind == PICKLE_TEXT) {
            push_text(state, literals[i].size);
        } else {
            push_new(state, (pickle_object){.kind = literals[i].kind});
        }
        return true;
    }
    return false;
}

static bool run_collection(machine *state, unsigned opcode) {
    static const struct {
        uint8_t opcode;
        bool is_new;
        bool has_keys;
        size_t count;
    } collections[] = {
        {0x85, true, false, 1},       {0x86, true, false, 2},        {0x87, true, false, 3},
        {'t', true, false, TO_MARK},  {0x91, true, false, TO_MARK},  {'a', false, false, 1},
        {'e', false, false, TO_MARK}, {0x90, false, false, TO_MARK}, {'s', false, true, 2},
        {'u', false, true, TO_MARK},
    };
    for (size_t i = 0; i < ARRAY_COUNT(collections); i++) {
        if (collections[i].opcode == opcode) {
            collect(state, collections[i].count, collections[i].is_new, collections[i].has_keys);
            return true;
        }
    }
    return false;
}

static bool run_other(machine *state, unsigned opcode) {
    switch (opcode) {
    case 0x80: /* PROTO */
    case 0x95: /* FRAME */
        read_number(state, opcode == 0x80 ? 1 : 8);
        return true;
    case 0x8A: /* LONG1 */
        push_integer(state, read_number(state, 1), true);
        return true;
    case '(': /* MARK */
        push(state, NULL);
        return true;
    case 'c':  /* GLOBAL */
    case 0x93: /* STACK_GLOBAL */
        push_global(state, opcode != 'c');
        return true;
    case 'q':  /* BINPUT */
    case 'r':  /* LONG_BINPUT */
    case 0x94: /* MEMOIZE */
        remember(state,
                 opcode == 0x94 ? state->memo_count : read_number(state, opcode == 'q' ? 1 : 4));
        return true;
    case 'h': /* BINGET */
    case 'j': /* LONG_BINGET */
        recall(state, read_number(state, opcode == 'h' ? 1 : 4));
        return true;
    case 'R':  /* REDUCE */
    case 0x81: /* NEWOBJ */
        push_call(state);
        return true;
    case 'b': { /* BUILD */
        pickle_object *contents = pop(state);
        top(state)->state = contents;
        return true;
    }
    case 'Q': /* BINPERSID */
        push_new(state, (pickle_object){.kind = PICKLE_REFERENCE, .source = pop(state)});
        return true;
    default:
        return false;
    }
}

pare_status pickle_read(byte_reader *reader, arena *memory, pickle_object **out,
                        pare_error *error) {
    machine state = {.reader = reader, .memory = memory, .spare.text = ""};
    for (;;) {
        const unsigned opcode = (unsigned)read_number(&state, 1);
        *out = opcode == '.' ? top(&state) : NULL;
        if (memory->failed) {
            return error_out_of_memory(error);
        }
        if (reader->failed) {
            return error_set(error, PARE_BAD_FILE, "its pickle is cut off or damaged");
        }
        if (*out != NULL) {
            return PARE_OK;
        }
        if (state.object_count > PICKLE_OBJECT_LIMIT) {
            return error_set(error, PARE_UNSUPPORTED, "its pickle holds more than %d objects",
                             PICKLE_OBJECT_LIMIT);
        }
        if (!run_literal(&state, opcode) && !run_collection(&state, opcode) &&
            !run_other(&state, opcode)) {
            return error_set(error, PARE_BAD_FILE,
                             "its pickle has the opcode 0x%02X, which pare does not read", opcode);
        }
    }
}
