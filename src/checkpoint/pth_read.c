#include <archive.h>
#include <archive_entry.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "checkpoint/pickle.h"
#include "checkpoint/pth.h"

/* Views and compression let a file describe more than it holds, but only this much more. */
enum { MAX_GROWTH = 64, GROWTH_ALLOWANCE = 1 << 26 };

enum { MAX_WRAPPERS = 8, MAX_FLAGS = 32 }; /* Of one tensor. */

struct torch_storage {
    const uint8_t *data;
    size_t size;
    uint8_t *owned;
};

struct reader {
    struct bytes file;              /* Of the old format. */
    struct torch_storage *storages; /* In a zip, every entry. */
    size_t count, capacity;
    json_t *index; /* From a storage's key to its place in `storages`. */
    size_t budget;
    struct pickle pickle;
    struct checkpoint *checkpoint;
};

bool pth_recognises(const uint8_t start[9])
{
    return start[8] != '{' && (memcmp(start, "PK\3\4", 4) == 0 || start[0] == 0x80);
}

/* All that torch.load(weights_only=True) takes. Nothing is called, so a pattern may be wide. */
static bool allows(const char *global)
{
    static const char *const patterns[] = {
        "collections.Counter",
        "_codecs.encode",
        "torch.Size",
        "torch.device",
        "torch.*Storage",
        "torch.*Tensor",
        "torch.nn.parameter.Parameter",
        "torch.*._rebuild_*",
        "torch.serialization._get_layout",
        "torch.per_*",
        "torch.bool",
        "torch.*int[0-9]*",
        "torch.*float[0-9]*",
        "torch.complex[0-9]*",
        "torch.bits[0-9]*",
        "torch.distributed.tensor.*",
        "torch.distributed.*mesh*",
        "torch._dynamo.*._DimRange",
    };
    if (starts_with(global, "builtins.") || starts_with(global, "__builtin__."))
        return is_among(strchr(global, '.') + 1, "set frozenset bytes bytearray complex");
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        if (fnmatch(patterns[i], global, 0) == 0)
            return true;
    return false;
}

static bool spend(struct reader *reader, size_t bytes, struct error *err)
{
    if (bytes > reader->budget)
        return fail_damaged(err, "it describes over %d times more data than it holds", MAX_GROWTH);
    reader->budget -= bytes;
    return true;
}

static struct torch_storage *add_storage(struct reader *reader, const char *key, struct error *err)
{
    struct torch_storage *storages =
        grow(reader->storages, &reader->capacity, reader->count + 1, sizeof *storages, err);
    if (!storages)
        return NULL;
    reader->storages = storages;
    if (json_object_set_new_nocheck(reader->index, key, json_integer((json_int_t)reader->count)) !=
        0) {
        error_set_memory(err);
        return NULL;
    }
    storages[reader->count] = (struct torch_storage){0};
    return &storages[reader->count++];
}

static struct torch_storage *find_storage(const struct reader *reader, const char *key)
{
    const json_t *place = json_object_get(reader->index, key);
    return place ? &reader->storages[json_integer_value(place)] : NULL;
}

/* libarchive gets the file in pieces, because it gives their length to crc32() in 32 bits. */
struct zip {
    struct archive *archive;
    const struct input *input;
    uint64_t at;
    struct error *err;
    bool failed; /* `err` already says why. */
    uint8_t piece[1 << 15];
};

static la_ssize_t read_piece(struct archive *archive, void *context, const void **piece)
{
    (void)archive;
    struct zip *zip = context;
    const size_t size = min_size(sizeof zip->piece, zip->input->size - zip->at);
    zip->failed = zip->failed || !input_read(zip->input, zip->piece, size, zip->at, zip->err);
    zip->at += size;
    *piece = zip->piece;
    return zip->failed ? ARCHIVE_FATAL : (la_ssize_t)size;
}

static la_int64_t seek(struct archive *archive, void *context, la_int64_t offset, int whence)
{
    (void)archive;
    struct zip *zip = context;
    const uint64_t base = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? zip->at : zip->input->size;
    if (base + (uint64_t)offset > zip->input->size)
        return ARCHIVE_FATAL;
    zip->at = base + (uint64_t)offset;
    return (la_int64_t)zip->at;
}

static bool fail_zip(const struct zip *zip, struct error *err)
{
    const char *cause = archive_error_string(zip->archive);
    if (zip->failed)
        return false;
    if (archive_errno(zip->archive) == ENOMEM)
        return fail_memory(err);
    return fail_damaged(err, "its zip is truncated or damaged (%s)", cause ? cause : "no detail");
}

static bool read_zip_entry(struct reader *reader, struct zip *zip, struct archive_entry *entry,
                           struct error *err)
{
    const char *path = archive_entry_pathname(entry), *name = base_name(path ? path : "");
    size_t size = (size_t)archive_entry_size(entry);
    struct torch_storage *storage =
        spend(reader, size, err) ? add_storage(reader, name, err) : NULL;
    if (!storage || !(storage->data = storage->owned = allocate(size + 1, 1, err)))
        return false;
    storage->size = size;
    /* Asking for one byte more reaches the end of the entry, where its CRC is checked. */
    return archive_read_data(zip->archive, storage->owned, size + 1) == (la_ssize_t)size ||
           fail_zip(zip, err);
}

static bool read_zip(struct reader *reader, const struct input *input, bool checked,
                     struct error *err)
{
    struct zip zip = {archive_read_new(), input, .err = err};
    if (!zip.archive)
        return fail_memory(err);
    archive_read_support_format_zip_seekable(zip.archive);
    if (!checked)
        archive_read_set_format_option(zip.archive, "zip", "ignorecrc32", "1");
    archive_read_set_seek_callback(zip.archive, seek);
    bool read = archive_read_open(zip.archive, &zip, NULL, read_piece, NULL) == ARCHIVE_OK ||
                fail_zip(&zip, err);
    struct archive_entry *entry;
    for (int status;
         read && (status = archive_read_next_header(zip.archive, &entry)) != ARCHIVE_EOF;)
        read =
            status >= ARCHIVE_WARN ? read_zip_entry(reader, &zip, entry, err) : fail_zip(&zip, err);
    archive_read_free(zip.archive);
    /* torch.save can be told to record each CRC as 0. Only libarchive's message shows that. */
    if (!read && checked && reader->count == 1 && ends_with(err->message, "should be 0x0)"))
        return read_zip(reader, input, false, err);
    if (!read || zip.failed)
        return false;

    const struct torch_storage *pickle = find_storage(reader, "data.pkl");
    const struct torch_storage *order = find_storage(reader, "byteorder");
    if (order && strcmp((const char *)order->data, "little") != 0)
        return fail_damaged(err, "it was saved on a big-endian machine");
    return pickle ? pickle_read(&reader->pickle, pickle->data, pickle->size, allows, err)
                  : fail_damaged(err, "it is a zip, but not PyTorch's: it has no data.pkl");
}

/* A global's name without its module; "" for NULL. */
static const char *short_name(const struct node *global)
{
    return global ? strrchr(global->name, '.') + 1 : "";
}

/* A storage's key is a number as text. One that is absent or too long gives "". */
static struct name key_at(const struct node *list, size_t index)
{
    const struct node *key = node_item(list, index, NODE_STRING);
    return key && key->size < sizeof(struct name)
               ? name_of("%.*s", (int)key->size, (const char *)key->bytes)
               : (struct name){""};
}

struct reference {
    const char *type;
    struct name key;
    size_t start;
};

/* ("storage", type, key, device, element count), and in the old format perhaps the part of the
 * storage that is meant: (key, start, element count). */
static struct reference read_reference(const struct node *persistent)
{
    const struct node *items = node_item(persistent, 0, NODE_LIST);
    const struct node *start = node_item(node_item(items, 5, NODE_LIST), 1, NODE_INTEGER);
    return (struct reference){short_name(node_item(items, 1, NODE_GLOBAL)), key_at(items, 2),
                              start ? (size_t)start->integer : 0};
}

/* Storages that we have no type for must still be stepped over. */
static size_t element_size(const char *storage_type)
{
    const struct dtype *dtype = dtype_of_torch(storage_type);
    if (dtype)
        return dtype->bits / 8;
    if (strcmp(storage_type, "ComplexDoubleStorage") == 0)
        return 16;
    return strcmp(storage_type, "QInt32Storage") == 0 ? 4 : 1;
}

/* The old format gives a storage's length in elements, and only the references know how wide. */
static bool note_element_sizes(struct reader *reader, struct error *err)
{
    for (const struct node *node = reader->pickle.newest; node; node = node->older) {
        if (node->kind != NODE_PERSISTENT)
            continue;
        const struct reference reference = read_reference(node);
        struct torch_storage *storage = add_storage(reader, reference.key.text, err);
        if (!storage)
            return false;
        storage->size = element_size(reference.type);
    }
    return true;
}

static bool place_old_storages(struct reader *reader, const struct node *keys, size_t at,
                               struct error *err)
{
    const struct bytes *file = &reader->file;
    for (size_t i = 0; i < keys->count; i++) {
        struct torch_storage *storage = find_storage(reader, key_at(keys, i).text);
        if (!storage || storage->data || file->size - at < 8)
            return fail_damaged(err, "its list of storages is damaged");
        storage->size = size_product(storage->size, read_little_endian(file->data + at, 8));
        storage->data = file->data + at + 8;
        if (storage->size > file->size - at - 8)
            return fail_damaged(err, "truncated");
        at += 8 + storage->size;
    }
    return true;
}

/* Five pickles: a magic number, a version, facts about the machine, the object, the storages' keys.
 */
static bool read_old_format(struct reader *reader, const struct input *input, struct error *err)
{
    size_t at = 0;
    bool read = bytes_reserve(&reader->file, input->size, err) &&
                input_read(input, reader->file.data, input->size, 0, err);
    reader->file.size = input->size;
    for (int part = 0; read && part < 5; part++) {
        struct pickle other, *pickle = part == 3 ? &reader->pickle : &other;
        read = pickle_read(pickle, reader->file.data + at, reader->file.size - at, allows, err);
        at += pickle->consumed;
        if (read && part == 4)
            read =
                note_element_sizes(reader, err) && place_old_storages(reader, other.root, at, err);
        if (part != 3)
            pickle_release(&other);
    }
    return read;
}

static bool read_sizes(const struct node *list, size_t *sizes)
{
    for (size_t i = 0; list && i < min_size(list->count, MAX_RANK); i++) {
        if (!node_item(list, i, NODE_INTEGER) || list->items[i]->integer < 0)
            return false;
        sizes[i] = (size_t)list->items[i]->integer;
    }
    return list != NULL;
}

static bool copy_view(struct tensor *tensor, const struct torch_storage *storage, size_t start,
                      const size_t *strides)
{
    const size_t width = tensor->dtype->bits / 8;
    size_t last = start, index[MAX_RANK] = {0};
    for (size_t i = 0; i < tensor->rank; i++)
        last = size_sum(last, size_product(tensor->shape[i] - 1, strides[i]));
    if (tensor->count > 0 && (!storage->data || last >= storage->size / width))
        return false;
    for (size_t element = 0, at = start; element < tensor->count; element++) {
        memcpy((uint8_t *)tensor->data + element * width, storage->data + at * width, width);
        for (size_t i = tensor->rank; i-- > 0; index[i] = 0) {
            at += strides[i];
            if (++index[i] < tensor->shape[i])
                break;
            at -= strides[i] * tensor->shape[i];
        }
    }
    return true;
}

/* Finds the function that makes a tensor's data, and its arguments, inside the calls that make it a
 * parameter, give it attributes or move it to a device. */
static const char *unwrap(const struct node *call, const struct node **arguments)
{
    const char *function = "";
    for (size_t depth = 0; depth < MAX_WRAPPERS; depth++) {
        function = short_name(node_item(call, 0, NODE_GLOBAL));
        *arguments = node_item(call, 1, NODE_LIST);
        if (strcmp(function, "_rebuild_from_type_v2") == 0) {
            function = short_name(node_item(*arguments, 0, NODE_GLOBAL));
            *arguments = node_item(*arguments, 2, NODE_LIST);
        }
        if (!is_among(function, "Parameter _rebuild_parameter _rebuild_parameter_with_state "
                                "_rebuild_device_tensor_from_cpu_tensor"))
            break;
        call = node_item(*arguments, 0, NODE_CALL);
    }
    return function;
}

static bool refuse_tensor(const char *name, const char *function, struct error *err)
{
    static const char *const kinds[][2] = {
        {"_rebuild_sparse_tensor", "sparse; save its .to_dense()"},
        {"_rebuild_qtensor", "quantised; save its .dequantize()"},
        {"_rebuild_nested_tensor", "nested; save its parts"},
        {"_rebuild_njt", "nested; save its parts"},
        {"_rebuild_meta_tensor_no_storage", "on the meta device, so it has no values"},
    };
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (strcmp(function, kinds[i][0]) == 0)
            return fail_damaged(err, "tensor %s is %s", name, kinds[i][1]);
    return fail_damaged(err, "'%s' is not a plain tensor; save model.state_dict()", name);
}

/* PyTorch negates and conjugates lazily, and saves a flag beside the unchanged storage. */
static bool apply_flags(struct tensor *tensor, const struct node *flags, struct error *err)
{
    const struct node *negative = node_lookup(flags, "neg", NODE_INTEGER),
                      *conjugate = node_lookup(flags, "conj", NODE_INTEGER);
    if (conjugate && conjugate->integer)
        dtype_conjugate(tensor->dtype, tensor->data, tensor->count);
    return !negative || !negative->integer ||
           dtype_negate(tensor->dtype, tensor->data, tensor->count) ||
           fail_damaged(err, "tensor %s is marked as negated, which %s cannot be", tensor->name,
                        tensor->dtype->name);
}

/* The call is _rebuild_tensor_v2(storage, offset, shape, strides, requires_grad, hooks, flags).
 * _v3 has the type before the flags, and the first version ends with the strides. */
static bool read_tensor(struct reader *reader, const char *name, const struct node *call,
                        struct error *err)
{
    const struct node *arguments = NULL;
    const char *function = unwrap(call, &arguments);
    const bool typed = strcmp(function, "_rebuild_tensor_v3") == 0;
    const struct reference reference = read_reference(node_item(arguments, 0, NODE_PERSISTENT));
    const char *type = typed ? short_name(node_item(arguments, 6, NODE_GLOBAL)) : reference.type;
    const struct torch_storage *storage = find_storage(reader, reference.key.text);
    const struct node *start = node_item(arguments, 1, NODE_INTEGER);
    const struct node *dimensions = node_item(arguments, 2, NODE_LIST),
                      *steps = node_item(arguments, 3, NODE_LIST),
                      *flags = node_item(arguments, typed ? 7 : 6, NODE_DICT);
    size_t shape[MAX_RANK] = {0}, strides[MAX_RANK] = {0};
    if (!(typed || is_among(function, "_rebuild_tensor _rebuild_tensor_v2")) || !*type ||
        !storage || !start || !read_sizes(dimensions, shape) || !read_sizes(steps, strides) ||
        dimensions->count != steps->count || (flags && flags->count / 2 > MAX_FLAGS))
        return refuse_tensor(name, function, err);
    const struct dtype *dtype = dtype_of_torch(type);
    if (!dtype)
        return fail_damaged(
            err, "tensor %s has the type torch.%s, which we cannot hold; convert it with .to()",
            name, type);
    struct tensor *tensor =
        checkpoint_add(reader->checkpoint, "", name, dtype, dimensions->count, shape, err);
    return tensor && spend(reader, tensor->bytes, err) &&
           (tensor->data = allocate(tensor->bytes, 1, err)) &&
           (copy_view(tensor, storage, size_sum(reference.start, (size_t)start->integer),
                      strides) ||
            fail_damaged(err, "tensor %s reaches outside its storage", name)) &&
           apply_flags(tensor, flags, err);
}

static bool read_state_dict(struct reader *reader, struct error *err)
{
    static const char *const wrappers[] = {"state_dict", "model", "model_state_dict"};
    const struct node *dict = reader->pickle.root;
    for (size_t i = 0; i < COUNT_OF(wrappers); i++) {
        const struct node *inner = node_lookup(dict, wrappers[i], NODE_DICT);
        dict = inner ? inner : dict;
    }
    if (dict->kind != NODE_DICT)
        return fail_damaged(err, "it holds no state dict; save model.state_dict()");
    for (size_t i = 0; i < dict->count; i += 2) {
        const struct node *key = node_item(dict, i, NODE_STRING);
        if (!key || key->size > 4096)
            return fail_damaged(err, "a key of its state dict is not a name");
        char *name = format_text(err, "%.*s", (int)key->size, (const char *)key->bytes);
        bool read = name && read_tensor(reader, name, node_item(dict, i + 1, NODE_CALL), err);
        free(name);
        if (!read)
            return false;
    }
    return checkpoint_sort(reader->checkpoint, err);
}

static bool read_metadata(const struct reader *reader, struct error *err)
{
    const struct torch_storage *entry = find_storage(reader, PTH_METADATA);
    if (!entry || !entry->data)
        return true;
    json_t *metadata = json_parse(entry->data, entry->size, err);
    const char *key;
    const json_t *value;
    bool read = metadata || fail_within(err, "its metadata");
    json_object_foreach (metadata, key, value)
        read =
            read && checkpoint_set_text(reader->checkpoint, key, json_text_at(metadata, key), err);
    json_decref(metadata);
    return read;
}

struct checkpoint *pth_read(const struct input *input, struct error *err)
{
    struct reader reader = {.index = json_object(),
                            .checkpoint = checkpoint_create(err),
                            .budget =
                                size_sum(size_product(input->size, MAX_GROWTH), GROWTH_ALLOWANCE)};
    char first = 0;
    const bool read = reader.checkpoint && input_read(input, &first, 1, 0, err) &&
                      (((first == 'P' ? read_zip(&reader, input, true, err)
                                      : read_old_format(&reader, input, err)) &&
                        read_state_dict(&reader, err) && read_metadata(&reader, err)) ||
                       fail_within(err, "%s", input->path));
    pickle_release(&reader.pickle);
    for (size_t i = 0; i < reader.count; i++)
        free(reader.storages[i].owned);
    free(reader.storages);
    free(reader.file.data);
    json_decref(reader.index);
    if (read)
        return reader.checkpoint;
    checkpoint_destroy(reader.checkpoint);
    return NULL;
}
