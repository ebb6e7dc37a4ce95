#include <archive.h>
#include <archive_entry.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "checkpoint/pickle.h"
#include "checkpoint/pth.h"

/* Views and compression let a file describe more than it holds, but only this much more. */
enum { MAX_GROWTH = 64, GROWTH_ALLOWANCE = 1 << 26 };

struct torch_storage {
    const uint8_t *data;
    size_t size;
    uint8_t *owned;
};

struct reader {
    struct bytes file;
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

static bool allows(const char *global)
{
    return strcmp(global, "torch._utils._rebuild_tensor_v2") == 0 ||
           strcmp(global, "torch._utils._rebuild_parameter") == 0 ||
           (starts_with(global, "torch.") && dtype_of_storage(global + strlen("torch.")));
}

static bool spend(struct reader *reader, size_t bytes, struct error *err)
{
    if (bytes > reader->budget)
        return fail_damaged(err, "it describes over %d times more data than it holds", MAX_GROWTH);
    reader->budget -= bytes;
    return true;
}

static struct torch_storage *add_storage(struct reader *reader, const char *key, size_t length,
                                         struct error *err)
{
    struct torch_storage *storages =
        grow(reader->storages, &reader->capacity, reader->count + 1, sizeof *storages, err);
    if (!storages)
        return NULL;
    reader->storages = storages;
    if (json_object_setn_new_nocheck(reader->index, key, length,
                                     json_integer((json_int_t)reader->count)) != 0) {
        error_set_memory(err);
        return NULL;
    }
    storages[reader->count] = (struct torch_storage){0};
    return &storages[reader->count++];
}

static const struct torch_storage *find_storage(const struct reader *reader, const void *key,
                                                size_t length)
{
    const json_t *place = json_object_getn(reader->index, key, length);
    return place ? &reader->storages[json_integer_value(place)] : NULL;
}

static bool fail_zip(struct archive *zip, struct error *err)
{
    const char *cause = archive_error_string(zip);
    return fail_damaged(err, "its zip is truncated or damaged (%s)", cause ? cause : "no detail");
}

static bool read_zip_entry(struct reader *reader, struct archive *zip, struct archive_entry *entry,
                           struct error *err)
{
    const char *path = archive_entry_pathname(entry), *name = base_name(path ? path : "");
    size_t size = (size_t)archive_entry_size(entry);
    struct torch_storage *storage =
        spend(reader, size, err) ? add_storage(reader, name, strlen(name), err) : NULL;
    if (!storage || !(storage->data = storage->owned = allocate(size + 1, 1, err)))
        return false;
    storage->size = size;
    /* Asking for one byte more reaches the end of the entry, where its CRC is checked. */
    return archive_read_data(zip, storage->owned, size + 1) == (la_ssize_t)size ||
           fail_zip(zip, err);
}

static bool read_zip(struct reader *reader, struct error *err)
{
    struct archive *zip = archive_read_new();
    if (!zip)
        return fail_memory(err);
    archive_read_support_format_zip_seekable(zip);
    bool read = archive_read_open_memory(zip, reader->file.data, reader->file.size) == ARCHIVE_OK ||
                fail_zip(zip, err);
    struct archive_entry *entry;
    for (int status; read && (status = archive_read_next_header(zip, &entry)) != ARCHIVE_EOF;)
        read =
            status >= ARCHIVE_WARN ? read_zip_entry(reader, zip, entry, err) : fail_zip(zip, err);
    archive_read_free(zip);
    if (!read)
        return false;
    free(reader->file.data);
    reader->file = (struct bytes){0};

    const struct torch_storage *pickle = find_storage(reader, "data.pkl", strlen("data.pkl"));
    const struct torch_storage *order = find_storage(reader, "byteorder", strlen("byteorder"));
    if (order && strcmp((const char *)order->data, "little") != 0)
        return fail_damaged(err, "it was saved on a big-endian machine");
    return pickle ? pickle_read(&reader->pickle, pickle->data, pickle->size, allows, err)
                  : fail_damaged(err, "it is a zip, but not PyTorch's: it has no data.pkl");
}

/* A reference is ("storage", type, key, device, element count). */
static const struct dtype *reference_type(const struct node *persistent, const struct node **key)
{
    const struct node *reference = node_item(persistent, 0, NODE_LIST);
    const struct node *type = node_item(reference, 1, NODE_GLOBAL);
    *key = node_item(reference, 2, NODE_STRING);
    return type && *key ? dtype_of_storage(type->name + strcspn(type->name, ".") + 1) : NULL;
}

/* The old format gives a storage's length in elements, and only the references know how wide. */
static bool note_element_sizes(struct reader *reader, struct error *err)
{
    for (const struct node *node = reader->pickle.newest, *key; node; node = node->older) {
        const struct dtype *dtype =
            node->kind == NODE_PERSISTENT ? reference_type(node, &key) : NULL;
        struct torch_storage *storage =
            dtype ? add_storage(reader, (const char *)key->bytes, key->size, err) : NULL;
        if (dtype && !storage)
            return false;
        if (storage)
            storage->size = dtype->bits / 8;
    }
    return true;
}

static bool place_old_storages(struct reader *reader, const struct node *keys, size_t at,
                               struct error *err)
{
    const struct bytes *file = &reader->file;
    for (size_t i = 0; i < keys->count; i++) {
        const struct node *key = node_item(keys, i, NODE_STRING);
        struct torch_storage *storage =
            key ? (struct torch_storage *)find_storage(reader, key->bytes, key->size) : NULL;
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
static bool read_old_format(struct reader *reader, struct error *err)
{
    size_t at = 0;
    bool read = true;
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

/* The call is _rebuild_tensor_v2(storage, offset, shape, strides, ...). */
static bool read_tensor(struct reader *reader, const char *name, const struct node *call,
                        struct error *err)
{
    const struct node *arguments = node_item(call, 1, NODE_LIST), *key = NULL;
    if (node_item(arguments, 0, NODE_CALL)) /* An nn.Parameter around it. */
        arguments = node_item(arguments->items[0], 1, NODE_LIST);
    const struct dtype *dtype = reference_type(node_item(arguments, 0, NODE_PERSISTENT), &key);
    const struct torch_storage *storage =
        dtype ? find_storage(reader, key->bytes, key->size) : NULL;
    const struct node *start = node_item(arguments, 1, NODE_INTEGER);
    const struct node *dimensions = node_item(arguments, 2, NODE_LIST),
                      *steps = node_item(arguments, 3, NODE_LIST);
    size_t shape[MAX_RANK] = {0}, strides[MAX_RANK] = {0};
    if (!storage || !start || !read_sizes(dimensions, shape) || !read_sizes(steps, strides) ||
        dimensions->count != steps->count)
        return fail_damaged(err, "'%s' is not a plain tensor; save model.state_dict()", name);
    struct tensor *tensor =
        checkpoint_add(reader->checkpoint, "", name, dtype, dimensions->count, shape, err);
    return tensor && spend(reader, tensor->bytes, err) &&
           (tensor->data = allocate(tensor->bytes, 1, err)) &&
           (copy_view(tensor, storage, (size_t)start->integer, strides) ||
            fail_damaged(err, "tensor %s reaches outside its storage", name));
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
    const struct torch_storage *entry = find_storage(reader, PTH_METADATA, strlen(PTH_METADATA));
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
    bool read = reader.checkpoint && bytes_reserve(&reader.file, input->size, err) &&
                input_read(input, reader.file.data, input->size, 0, err);
    if (read) {
        reader.file.size = input->size;
        bool zipped = input->size > 0 && reader.file.data[0] == 'P';
        read = ((zipped ? read_zip(&reader, err) : read_old_format(&reader, err)) &&
                read_state_dict(&reader, err) && read_metadata(&reader, err)) ||
               fail_within(err, "%s", input->path);
    }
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
