#include "checkpoint/pickle.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

enum { MAX_OPERATIONS = 1 << 22, MAX_MARKS = 256, MAX_NAME = 200 };

struct machine {
    struct pickle *pickle;
    const uint8_t *data;
    size_t size;
    bool (*allows)(const char *global);
    struct node stack, memo;
    size_t marks[MAX_MARKS], mark_count, operations;
    struct error *err;
};

struct operation {
    uint8_t code;
    bool (*run)(struct machine *machine, size_t argument);
    size_t argument; /* Mostly the width of a number that follows, or a count of items. */
};

enum { TO_MARK = 100 }; /* As a count: all the items since the latest mark. */

static bool malformed(const struct machine *machine)
{
    return fail_damaged(machine->err, "its pickle is truncated or malformed at byte %zu",
                        machine->pickle->consumed);
}

static bool take_bytes(struct machine *machine, size_t count, const uint8_t **bytes)
{
    if (count > machine->size - machine->pickle->consumed)
        return malformed(machine);
    *bytes = machine->data + machine->pickle->consumed;
    machine->pickle->consumed += count;
    return true;
}

static bool take_number(struct machine *machine, size_t width, uint64_t *number)
{
    const uint8_t *bytes = NULL;
    if (!take_bytes(machine, width, &bytes))
        return false;
    *number = read_little_endian(bytes, width);
    return true;
}

static bool append(struct machine *machine, struct node *list, struct node *item)
{
    struct node **items =
        grow(list->items, &list->capacity, list->count + 1, sizeof(struct node *), machine->err);
    if (!items)
        return false;
    list->items = items;
    items[list->count++] = item;
    return true;
}

static struct node *create(struct machine *machine, struct node model)
{
    struct node *node = allocate(1, sizeof *node, machine->err);
    if (node) {
        *node = model;
        node->older = machine->pickle->newest;
        machine->pickle->newest = node;
    }
    return node;
}

static bool push(struct machine *machine, struct node model)
{
    struct node *node = create(machine, model);
    return node && append(machine, &machine->stack, node);
}

/* Finds where the top `count` items start, with at least `below` more under them. */
static bool find_items(struct machine *machine, size_t count, size_t below, size_t *first)
{
    if (count == TO_MARK && machine->mark_count == 0)
        return malformed(machine);
    *first =
        count == TO_MARK ? machine->marks[--machine->mark_count] : machine->stack.count - count;
    return (*first <= machine->stack.count && *first >= below) || malformed(machine);
}

static bool move_items(struct machine *machine, size_t first, struct node *into)
{
    for (size_t i = first; i < machine->stack.count; i++)
        if (!append(machine, into, machine->stack.items[i]))
            return false;
    machine->stack.count = first;
    return true;
}

static bool wrap(struct machine *machine, size_t count, enum node_kind kind)
{
    size_t first = 0;
    struct node *node;
    return find_items(machine, count, 0, &first) && (node = create(machine, (struct node){kind})) &&
           move_items(machine, first, node) && append(machine, &machine->stack, node);
}

static bool skip(struct machine *machine, size_t width)
{
    const uint8_t *ignored;
    return take_bytes(machine, width, &ignored);
}

static bool push_empty(struct machine *machine, size_t kind)
{
    return push(machine, (struct node){(enum node_kind)kind});
}

static bool push_boolean(struct machine *machine, size_t value)
{
    return push(machine, (struct node){NODE_INTEGER, (int64_t)value});
}

static bool push_integer(struct machine *machine, size_t width)
{
    uint64_t bits = 0;
    return take_number(machine, width, &bits) &&
           push(machine, (struct node){NODE_INTEGER, width == 4 ? (int32_t)bits : (int64_t)bits});
}

static bool push_long(struct machine *machine, size_t width)
{
    uint64_t length = 0;
    const uint8_t *bytes = NULL;
    if (!take_number(machine, width, &length) || !take_bytes(machine, length, &bytes))
        return false;
    if (length > 8)
        return push_empty(machine, NODE_FLOAT);
    uint64_t bits = read_little_endian(bytes, length);
    if (length > 0 && length < 8 && bytes[length - 1] >= 0x80)
        bits |= UINT64_MAX << 8 * length;
    return push(machine, (struct node){NODE_INTEGER, (int64_t)bits});
}

static bool push_float(struct machine *machine, size_t width)
{
    return skip(machine, width) && push_empty(machine, NODE_FLOAT);
}

static bool push_string(struct machine *machine, size_t width)
{
    uint64_t length = 0;
    const uint8_t *bytes = NULL;
    return take_number(machine, width, &length) && take_bytes(machine, length, &bytes) &&
           push(machine, (struct node){NODE_STRING, .bytes = bytes, .size = length});
}

static bool push_line(struct machine *machine)
{
    const uint8_t *start = machine->data + machine->pickle->consumed;
    const uint8_t *end = memchr(start, '\n', machine->size - machine->pickle->consumed);
    if (!end)
        return malformed(machine);
    machine->pickle->consumed += (size_t)(end - start) + 1;
    return push(machine, (struct node){NODE_STRING, .bytes = start, .size = (size_t)(end - start)});
}

static struct node *top(const struct machine *machine)
{
    return machine->stack.items[machine->stack.count - 1];
}

/* The module and the name are the next two lines, or already on the stack. */
static bool push_global(struct machine *machine, size_t lines)
{
    for (size_t i = 0; i < lines; i++)
        if (!push_line(machine))
            return false;
    if (!wrap(machine, 2, NODE_GLOBAL))
        return false;
    struct node *global = top(machine);
    const struct node *module = node_item(global, 0, NODE_STRING),
                      *name = node_item(global, 1, NODE_STRING);
    if (!module || !name)
        return malformed(machine);
    global->name = format_text(machine->err, "%.*s.%.*s", (int)min_size(module->size, MAX_NAME),
                               (const char *)module->bytes, (int)min_size(name->size, MAX_NAME),
                               (const char *)name->bytes);
    return global->name &&
           (strcmp(global->name, "collections.OrderedDict") == 0 || machine->allows(global->name) ||
            fail_damaged(machine->err, "it refers to %s, which is code and not plain data",
                         global->name));
}

static bool push_mark(struct machine *machine, size_t unused)
{
    (void)unused;
    if (machine->mark_count == MAX_MARKS)
        return fail_damaged(machine->err, "its pickle nests more than %d deep", MAX_MARKS);
    machine->marks[machine->mark_count++] = machine->stack.count;
    return true;
}

static bool make_tuple(struct machine *machine, size_t count)
{
    return wrap(machine, count, NODE_LIST);
}

static bool make_persistent(struct machine *machine, size_t count)
{
    return wrap(machine, count, NODE_PERSISTENT);
}

static bool make_call(struct machine *machine, size_t count)
{
    if (!wrap(machine, count, NODE_CALL))
        return false;
    struct node *call = top(machine);
    const struct node *callee = node_item(call, 0, NODE_GLOBAL);
    if (!callee || !node_item(call, 1, NODE_LIST))
        return malformed(machine);
    if (strcmp(callee->name, "collections.OrderedDict") != 0)
        return true;
    call->kind = NODE_DICT;
    call->count = 0;
    /* Python 2 passes the content as a list of pairs, which many calls could share. */
    const struct node *pairs = node_item(call->items[1], 0, NODE_LIST);
    if (!pairs)
        return call->items[1]->count == 0 || malformed(machine);
    machine->operations += pairs->count;
    for (size_t i = 0; i < pairs->count; i++) {
        const struct node *pair = node_item(pairs, i, NODE_LIST);
        if (!pair || pair->count != 2)
            return malformed(machine);
        if (!append(machine, call, pair->items[0]) || !append(machine, call, pair->items[1]))
            return false;
    }
    return true;
}

static bool extend(struct machine *machine, size_t count, enum node_kind kind)
{
    size_t first = 0;
    if (!find_items(machine, count, 1, &first))
        return false;
    struct node *into = machine->stack.items[first - 1];
    if (into->kind != kind || (kind == NODE_DICT && (machine->stack.count - first) % 2 != 0))
        return malformed(machine);
    return move_items(machine, first, into);
}

static bool extend_list(struct machine *machine, size_t count)
{
    return extend(machine, count, NODE_LIST);
}

static bool extend_dict(struct machine *machine, size_t count)
{
    return extend(machine, count, NODE_DICT);
}

/* A state dict's own attributes are of no use to us. */
static bool set_state(struct machine *machine, size_t count)
{
    if (!node_item(&machine->stack, machine->stack.count - 2, NODE_DICT))
        return extend(machine, count, NODE_CALL);
    machine->stack.count--;
    return true;
}

/* Without a width, the slot is the next free one. Python 2 starts counting at 1. */
static bool remember(struct machine *machine, size_t width)
{
    uint64_t slot = machine->memo.count;
    if (width > 0 && !take_number(machine, width, &slot))
        return false;
    if (machine->stack.count == 0 || slot > machine->memo.count + 1)
        return malformed(machine);
    while (machine->memo.count <= slot)
        if (!append(machine, &machine->memo, top(machine)))
            return false;
    machine->memo.items[slot] = top(machine);
    return true;
}

static bool recall(struct machine *machine, size_t width)
{
    uint64_t slot = 0;
    return take_number(machine, width, &slot) &&
           (slot < machine->memo.count || malformed(machine)) &&
           append(machine, &machine->stack, machine->memo.items[slot]);
}

static bool stop(struct machine *machine, size_t unused)
{
    (void)unused;
    if (machine->stack.count != 1)
        return malformed(machine);
    machine->pickle->root = top(machine);
    return true;
}

static const struct operation operations[] = {
    {0x80, skip, 1},               /* PROTO */
    {0x95, skip, 8},               /* FRAME */
    {'.', stop, 0},                /* STOP */
    {'(', push_mark, 0},           /* MARK */
    {'N', push_empty, NODE_NONE},  /* NONE */
    {']', push_empty, NODE_LIST},  /* EMPTY_LIST */
    {')', push_empty, NODE_LIST},  /* EMPTY_TUPLE */
    {0x8f, push_empty, NODE_LIST}, /* EMPTY_SET */
    {'}', push_empty, NODE_DICT},  /* EMPTY_DICT */
    {0x88, push_boolean, 1},       /* NEWTRUE */
    {0x89, push_boolean, 0},       /* NEWFALSE */
    {'K', push_integer, 1},        /* BININT1 */
    {'M', push_integer, 2},        /* BININT2 */
    {'J', push_integer, 4},        /* BININT */
    {0x8a, push_long, 1},          /* LONG1 */
    {0x8b, push_long, 4},          /* LONG4 */
    {'G', push_float, 8},          /* BINFLOAT */
    {'U', push_string, 1},         /* SHORT_BINSTRING */
    {'T', push_string, 4},         /* BINSTRING */
    {'C', push_string, 1},         /* SHORT_BINBYTES */
    {'B', push_string, 4},         /* BINBYTES */
    {0x8e, push_string, 8},        /* BINBYTES8 */
    {0x96, push_string, 8},        /* BYTEARRAY8 */
    {0x8c, push_string, 1},        /* SHORT_BINUNICODE */
    {'X', push_string, 4},         /* BINUNICODE */
    {'c', push_global, 2},         /* GLOBAL */
    {0x93, push_global, 0},        /* STACK_GLOBAL */
    {0x85, make_tuple, 1},         /* TUPLE1 */
    {0x86, make_tuple, 2},         /* TUPLE2 */
    {0x87, make_tuple, 3},         /* TUPLE3 */
    {'t', make_tuple, TO_MARK},    /* TUPLE */
    {0x91, make_tuple, TO_MARK},   /* FROZENSET */
    {'Q', make_persistent, 1},     /* BINPERSID */
    {'R', make_call, 2},           /* REDUCE */
    {0x81, make_call, 2},          /* NEWOBJ */
    {'b', set_state, 1},           /* BUILD */
    {'a', extend_list, 1},         /* APPEND */
    {'e', extend_list, TO_MARK},   /* APPENDS */
    {0x90, extend_list, TO_MARK},  /* ADDITEMS */
    {'s', extend_dict, 2},         /* SETITEM */
    {'u', extend_dict, TO_MARK},   /* SETITEMS */
    {'q', remember, 1},            /* BINPUT */
    {'r', remember, 4},            /* LONG_BINPUT */
    {0x94, remember, 0},           /* MEMOIZE */
    {'h', recall, 1},              /* BINGET */
    {'j', recall, 4},              /* LONG_BINGET */
};

static bool run_next(struct machine *machine)
{
    uint64_t code = 0;
    if (!take_number(machine, 1, &code))
        return false;
    for (size_t i = 0; i < COUNT_OF(operations); i++)
        if (operations[i].code == code)
            return operations[i].run(machine, operations[i].argument);
    return fail_damaged(machine->err,
                        "its pickle uses operation 0x%02x, which plain data does not need",
                        (unsigned)code);
}

bool pickle_read(struct pickle *pickle, const uint8_t *data, size_t size,
                 bool (*allows)(const char *global), struct error *err)
{
    *pickle = (struct pickle){0};
    struct machine machine = {pickle, data, size, allows, .err = err};
    bool running = true;
    while (running && !pickle->root)
        running = machine.operations++ < MAX_OPERATIONS
                      ? run_next(&machine)
                      : fail_damaged(err, "its pickle has over %d operations", MAX_OPERATIONS);
    free(machine.stack.items);
    free(machine.memo.items);
    return running;
}

void pickle_release(struct pickle *pickle)
{
    for (struct node *node = pickle->newest, *older; node; node = older) {
        older = node->older;
        free(node->items);
        free(node->name);
        free(node);
    }
    *pickle = (struct pickle){0};
}

const struct node *node_item(const struct node *node, size_t index, enum node_kind kind)
{
    return node && index < node->count && node->items[index]->kind == kind ? node->items[index]
                                                                           : NULL;
}

static bool node_equals(const struct node *node, const char *text)
{
    return node && node->kind == NODE_STRING && node->size == strlen(text) &&
           memcmp(node->bytes, text, node->size) == 0;
}

const struct node *node_lookup(const struct node *dict, const char *key, enum node_kind kind)
{
    for (size_t i = 0; dict && dict->kind == NODE_DICT && i < dict->count; i += 2)
        if (node_equals(dict->items[i], key))
            return node_item(dict, i + 1, kind);
    return NULL;
}
