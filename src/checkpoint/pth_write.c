
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "checkpoint/pth.h"
#include "fs/archive_writer.h"

/* After a failure the rest is skipped, so the pickle can be written out in a straight line. */
struct writer {
    struct bytes pickle;
    struct error *err;
    bool failed;
};

static void put(struct writer *writer, const void *data, size_t size)
{
    writer->failed = writer->failed || !bytes_append(&writer->pickle, data, size, writer->err);
}

static void put_codes(struct writer *writer, const char *codes)
{
    put(writer, codes, strlen(codes));
}

static void put_number(struct writer *writer, const char *code, size_t width, uint64_t number)
{
    uint8_t bytes[8];
    write_little_endian(bytes, width, number);
    put_codes(writer, code);
    put(writer, bytes, width);
}

static void put_integer(struct writer *writer, size_t value)
{
    put_number(writer, "\x8a\x08", 8, value); /* LONG1, of eight bytes */
}

static void put_string(struct writer *writer, const char *text)
{
    put_number(writer, "X", 4, strlen(text)); /* BINUNICODE */
    put_codes(writer, text);
}

static void put_global(struct writer *writer, const char *module, const char *name)
{
    put_codes(writer, name_of("c%s\n%s\n", module, name).text); /* GLOBAL */
}

static void put_tuple(struct writer *writer, const size_t *values, size_t count)
{
    put_codes(writer, "("); /* MARK */
    for (size_t i = 0; i < count; i++)
        put_integer(writer, values[i]);
    put_codes(writer, "t"); /* TUPLE */
}

/* _rebuild_tensor_v2(("storage", type, key, "cpu", count), 0, shape, strides, False,
 * OrderedDict()). A type without a storage class takes _v3, with a storage of bytes and itself as
 * one more argument. */
static void put_tensor(struct writer *writer, const struct tensor *tensor, size_t index)
{
    char key[24];
    size_t strides[MAX_RANK];
    snprintf(key, sizeof key, "%zu", index);
    for (size_t i = tensor->rank, stride = 1; i-- > 0; stride *= max_size(tensor->shape[i], 1))
        strides[i] = stride;

    const char *storage = tensor->dtype->storage;
    put_global(writer, "torch._utils", storage ? "_rebuild_tensor_v2" : "_rebuild_tensor_v3");
    put_codes(writer, "(("); /* MARK, MARK */
    put_string(writer, "storage");
    put_global(writer, storage ? "torch" : "torch.storage", storage ? storage : "UntypedStorage");
    put_string(writer, key);
    put_string(writer, "cpu");
    put_integer(writer, storage ? tensor->count : tensor->bytes);
    put_codes(writer, "tQ"); /* TUPLE, BINPERSID */
    put_integer(writer, 0);
    put_tuple(writer, tensor->shape, tensor->rank);
    put_tuple(writer, strides, tensor->rank);
    put_codes(writer, "\x89"); /* NEWFALSE */
    put_global(writer, "collections", "OrderedDict");
    put_codes(writer, ")R"); /* EMPTY_TUPLE, REDUCE */
    if (!storage)
        put_global(writer, "torch", tensor->dtype->torch);
    put_codes(writer, "tR"); /* TUPLE, REDUCE */
}

static void put_state_dict(struct writer *writer, const struct checkpoint *checkpoint)
{
    put_codes(writer, "\x80\x02}("); /* PROTO 2, EMPTY_DICT, MARK */
    for (size_t i = 0; i < checkpoint->count; i++) {
        put_string(writer, checkpoint->tensors[i].name);
        put_tensor(writer, &checkpoint->tensors[i], i);
    }
    put_codes(writer, "u."); /* SETITEMS, STOP */
}

static bool add_storages(struct archive_writer *zip, const struct checkpoint *checkpoint)
{
    for (size_t i = 0; i < checkpoint->count; i++) {
        char name[48];
        snprintf(name, sizeof name, "archive/data/%zu", i);
        if (!archive_writer_add(zip, name, checkpoint->tensors[i].data,
                                checkpoint->tensors[i].bytes))
            return false;
    }
    return true;
}

bool pth_write(struct output *output, const struct checkpoint *checkpoint, struct error *err)
{
    for (size_t i = 0; i < checkpoint->count; i++)
        if (!checkpoint->tensors[i].dtype->torch)
            return fail(err, "tensor %s is %s, which we cannot write to a .pth file",
                        checkpoint->tensors[i].name, checkpoint->tensors[i].dtype->name);
    struct writer writer = {.err = err};
    struct archive_writer zip;
    char *metadata = json_format(checkpoint->metadata, JSON_COMPACT, err);
    put_state_dict(&writer, checkpoint);
    bool written =
        archive_writer_open(&zip, output, ARCHIVE_ZIP, err) && !writer.failed && metadata &&
        archive_writer_add(&zip, "archive/data.pkl", writer.pickle.data, writer.pickle.size) &&
        archive_writer_add(&zip, "archive/byteorder", "little", strlen("little")) &&
        archive_writer_add(&zip, "archive/version", "3\n", 2) &&
        archive_writer_add(&zip, "archive/" PTH_METADATA, metadata, strlen(metadata)) &&
        add_storages(&zip, checkpoint);
    free(writer.pickle.data);
    free(metadata);
    return archive_writer_close(&zip, written);
}
