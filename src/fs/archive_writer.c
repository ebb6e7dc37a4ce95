#include "fs/archive_writer.h"

#include <archive.h>
#include <archive_entry.h>

enum { PIECE_BYTES = 1 << 24 }; /* libarchive counts a write in an int. */

static la_ssize_t write_to_output(struct archive *archive, void *context, const void *data,
                                  size_t size)
{
    (void)archive;
    struct archive_writer *writer = context;
    writer->failed = writer->failed || !output_write(writer->output, data, size, writer->err);
    return writer->failed ? -1 : (la_ssize_t)size;
}

static bool check(struct archive_writer *writer, bool succeeded)
{
    const char *cause = writer->archive ? archive_error_string(writer->archive) : NULL;
    if (!succeeded && !writer->failed)
        error_set(writer->err, ERROR_FAILED, 0, "cannot write %s: %s", writer->output->name,
                  cause ? cause : "out of memory");
    writer->failed |= !succeeded;
    return !writer->failed;
}

bool archive_writer_open(struct archive_writer *writer, struct output *output,
                         enum archive_kind kind, struct error *err)
{
    struct archive *archive = archive_write_new();
    *writer = (struct archive_writer){archive, output, err};
    return check(
        writer, archive &&
                    (kind == ARCHIVE_TAR
                         ? archive_write_set_format_ustar(archive) == ARCHIVE_OK
                         : archive_write_set_format_zip(archive) == ARCHIVE_OK &&
                               archive_write_zip_set_compression_store(archive) == ARCHIVE_OK) &&
                    archive_write_set_bytes_in_last_block(archive, 1) == ARCHIVE_OK &&
                    archive_write_open(archive, writer, NULL, write_to_output, NULL) == ARCHIVE_OK);
}

bool archive_writer_add(struct archive_writer *writer, const char *name, const void *data,
                        size_t size)
{
    struct archive_entry *entry = archive_entry_new();
    if (check(writer, entry != NULL)) {
        archive_entry_set_pathname(entry, name);
        archive_entry_set_mode(entry, AE_IFREG | 0600);
        archive_entry_set_size(entry, (la_int64_t)size);
        check(writer, archive_write_header(writer->archive, entry) == ARCHIVE_OK);
    }
    for (size_t at = 0, piece; !writer->failed && at < size; at += piece) {
        piece = min_size(size - at, PIECE_BYTES);
        check(writer, archive_write_data(writer->archive, (const char *)data + at, piece) ==
                          (la_ssize_t)piece);
    }
    archive_entry_free(entry);
    return !writer->failed;
}

bool archive_writer_close(struct archive_writer *writer, bool written)
{
    writer->failed |= !written;
    if (writer->archive)
        check(writer, archive_write_close(writer->archive) == ARCHIVE_OK);
    archive_write_free(writer->archive);
    return !writer->failed;
}
