#include "fs/walk.h"

#include <archive.h>
#include <archive_entry.h>
#include <fts.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utf8proc.h>

#include "base/text.h"
#include "storage/file.h"

enum { MAX_DEPTH = 16, READ_BYTES = 1 << 16 };

/* An archive may grow this many times over, beyond a first allowance. Images hardly compress. */
enum { MAX_EXPANSION = 200, EXPANSION_ALLOWANCE = 1 << 28 };

struct walk {
    const char *root;
    const char *prefix; /* Of the names: where in a folder this archive is, or "". */
    walk_visitor *visit;
    void *context;
    struct archive *archive; /* NULL in a folder. */
    size_t budget;           /* Bytes that the archive may still yield. */

    /* The file being visited. */
    const char *path;
    size_t taken;
    struct bytes content, unzipped;
};

static bool is_litter(const char *name, size_t length)
{
    return span_is_among((struct span){name, length},
                         "__MACOSX Thumbs.db desktop.ini @eaDir .ipynb_checkpoints .thumbnails "
                         ".AppleDouble .@__thumb .Trashes .snapshot .comments .cache");
}

/* A hidden folder may be a class, such as ".22", so its own files are seen; but nothing deeper. */
static bool is_passed_over(const char *path, enum walk_place *place)
{
    bool hidden = false;
    for (size_t length; *path; path += length + (path[length] == '/')) {
        length = strcspn(path, "/");
        const bool is_last = !path[length];
        if (is_litter(path, length) || (is_last ? *path == '.' : hidden))
            return true;
        hidden |= *path == '.';
    }
    *place = hidden ? PLACE_HIDDEN : *place;
    return false;
}

static bool fail_archive(struct archive *archive, const char *path, struct error *err)
{
    const char *cause = archive_error_string(archive);
    const int code = archive_errno(archive);
    if (code == EACCES || code == EIO || code == ENOMEM || code == ESTALE)
        return fail_system(err, code, "cannot read %s", path);
    return fail_damaged(err, "%s: truncated or damaged (%s); copy or download it again", path,
                        cause ? cause : "no cause given");
}

/* Appends until there are `size` bytes, or the entry ends. */
static bool read_entry(struct archive *archive, const char *path, size_t size, struct bytes *bytes,
                       struct error *err)
{
    while (bytes->size < size) {
        const size_t wanted = min_size(size - bytes->size, READ_BYTES);
        if (!bytes_reserve(bytes, bytes->size + wanted, err))
            return false;
        la_ssize_t got = archive_read_data(archive, bytes->data + bytes->size, wanted);
        if (got <= 0)
            return got == 0 || fail_archive(archive, path, err);
        bytes->size += (size_t)got;
    }
    return true;
}

static bool check_expansion(const char *path, size_t size, size_t limit, struct error *err)
{
    return size <= limit ||
           fail_damaged(err, "%s: expands beyond the limit of %zu bytes", path, limit);
}

static size_t expansion_limit(size_t packed_size)
{
    return size_sum(size_product(packed_size, MAX_EXPANSION), EXPANSION_ALLOWANCE);
}

static bool gunzip(struct walk *walk, size_t limit, struct error *err)
{
    struct archive *archive = archive_read_new();
    struct archive_entry *entry;
    if (!archive)
        return fail_memory(err);
    archive_read_support_filter_gzip(archive);
    archive_read_support_format_raw(archive);
    bool opened =
        archive_read_open_memory(archive, walk->content.data, walk->content.size) == ARCHIVE_OK &&
        archive_read_next_header(archive, &entry) == ARCHIVE_OK;
    limit = min_size(limit, expansion_limit(walk->content.size));
    walk->unzipped.size = 0;
    bool read = opened ? read_entry(archive, walk->path, limit + 1, &walk->unzipped, err) &&
                             check_expansion(walk->path, walk->unzipped.size, limit, err)
                       : fail_archive(archive, walk->path, err);
    archive_read_free(archive);
    return read;
}

static bool fill_from_file(struct walk *walk, size_t size, struct error *err)
{
    struct input input;
    if (!input_open(&input, user_paths(), walk->path, err))
        return false;
    struct bytes *content = &walk->content;
    const size_t count = min_size(size - min_size(size, content->size),
                                  input.size - min_size(input.size, walk->taken));
    const bool read = bytes_reserve(content, content->size + count, err) &&
                      input_read(&input, content->data + content->size, count, walk->taken, err);
    content->size += read ? count : 0;
    input_close(&input);
    return read;
}

struct bytes *walk_fill(struct walk *walk, size_t size, struct error *err)
{
    const size_t before = walk->content.size;
    const bool filled =
        walk->archive ? read_entry(walk->archive, walk->path,
                                   min_size(size, before + walk->budget + 1), &walk->content, err)
                      : fill_from_file(walk, size, err);
    walk->taken += walk->content.size - before;
    return filled && (!walk->archive || check_expansion(walk->path, walk->taken, walk->budget, err))
               ? &walk->content
               : NULL;
}

const struct bytes *walk_read(struct walk *walk, size_t limit, struct error *err)
{
    if (walk->archive ? !walk_fill(walk, limit + 1, err) ||
                            !check_expansion(walk->path, walk->content.size, limit, err)
                      : !file_read(user_paths(), walk->path, limit, &walk->content, err))
        return NULL;
    if (!ends_with_ignoring_case(walk->path, ".gz"))
        return &walk->content;
    return gunzip(walk, limit, err) ? &walk->unzipped : NULL;
}

/* macOS spells an accent apart from its letter and others do not, so one class could seem two. */
static char *composed(const char *prefix, const char *name, struct error *err)
{
    char *joined = format_text(err, "%s%s", prefix, name);
    utf8proc_uint8_t *text = joined ? utf8proc_NFC((utf8proc_uint8_t *)joined) : NULL;
    if (!text) /* It is not UTF-8. */
        return joined;
    free(joined);
    return (char *)text;
}

static bool visit_file(struct walk *walk, const char *path, struct walk_entry entry,
                       struct error *err)
{
    if (is_passed_over(entry.name, &entry.place))
        return true;
    char *name = composed(walk->prefix, entry.name, err),
         *link = entry.link ? composed(walk->prefix, entry.link, err) : NULL;
    walk->path = path;
    const bool visited =
        name && (link || !entry.link) &&
        walk->visit(walk->context, walk, (struct walk_entry){name, link, entry.place}, err);
    walk->path = NULL;
    free(name);
    free(link);
    return visited;
}

static const char *from_top(const char *name)
{
    while (starts_with(name, "./"))
        name += 2;
    return name;
}

/* Where a symbolic link leads, without . and .. unless that is outside the archive. */
static const char *follow(char to[PATH_MAX], const char *name, const char *target)
{
    snprintf(to, PATH_MAX, "%.*s", (int)(base_name(name) - name), name);
    size_t length;
    for (const char *rest = target; *rest; rest += length + (rest[length] == '/')) {
        length = strcspn(rest, "/");
        const bool goes_up = length == 2 && starts_with(rest, "..");
        if (*target == '/' || (goes_up && !*to))
            return target;
        if (goes_up) {
            to[strlen(to) - 1] = '\0';
            to[base_name(to) - to] = '\0';
        } else if (length > (size_t)(*rest == '.')) {
            append_text(to, PATH_MAX, "%.*s/", (int)length, rest);
        }
    }
    to[strlen(to) - (*to != '\0')] = '\0';
    return to;
}

static bool visit_entry(struct walk *walk, struct archive_entry *entry, struct error *err)
{
    const char *name = archive_entry_pathname(entry), *link = archive_entry_hardlink(entry);
    if (!name)
        return fail_damaged(err,
                            "%s: the names in it are not UTF-8; unpack it with the right encoding",
                            walk->root);
    name = from_top(name);
    char path[2 * PATH_MAX], target[PATH_MAX];
    snprintf(path, sizeof path, "%s: %s", walk->root, name);
    size_t size = archive_entry_size(entry) > 0 ? (size_t)archive_entry_size(entry) : 0;
    if (size_sum(size, 512) > walk->budget)
        return fail_damaged(err,
                            "%s: expands more than %d times over; unpack it yourself if it is "
                            "to be trusted",
                            walk->root, MAX_EXPANSION);
    if (link)
        link = from_top(link);
    else if (archive_entry_symlink(entry))
        link = follow(target, name, archive_entry_symlink(entry));
    walk->content.size = walk->taken = 0;
    const bool visited = (archive_entry_filetype(entry) != AE_IFREG && !link) ||
                         visit_file(walk, path, (struct walk_entry){name, link}, err);
    walk->budget -= min_size(walk->budget, max_size(size, walk->taken) + 512);
    return visited;
}

static bool visit_entries(struct walk *walk, struct error *err)
{
    struct archive_entry *entry;
    for (int status; (status = archive_read_next_header(walk->archive, &entry)) != ARCHIVE_EOF;) {
        if (status != ARCHIVE_OK && status != ARCHIVE_WARN)
            return fail_archive(walk->archive, walk->root, err);
        if (!visit_entry(walk, entry, err))
            return false;
    }
    return true;
}

/* If it is no archive, it is visited as `plain_name`. */
static bool walk_file(struct walk *walk, const char *plain_name, size_t size, struct error *err)
{
    struct archive *archive = archive_read_new();
    if (!archive)
        return fail_memory(err);
    archive_read_support_filter_gzip(archive);
    archive_read_support_filter_bzip2(archive);
    archive_read_support_filter_xz(archive);
    archive_read_support_format_tar(archive);
    archive_read_support_format_zip(archive);

    /* libarchive gives names in the locale's encoding, and loses those that the C locale lacks. */
    locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0), before = uselocale(utf8);
    bool done;
    if (archive_read_open_filename(archive, walk->root, READ_BYTES) == ARCHIVE_OK) {
        walk->archive = archive;
        walk->budget = expansion_limit(size);
        done = visit_entries(walk, err);
    } else if (archive_errno(archive) == EILSEQ) { /* libarchive's "unrecognised format". */
        walk->prefix = "";
        done = visit_file(walk, walk->root, (struct walk_entry){plain_name}, err);
    } else {
        done = fail_archive(archive, walk->root, err);
    }
    uselocale(before);
    if (utf8)
        freelocale(utf8);
    archive_read_free(archive);
    return done;
}

static void walk_release(struct walk *walk)
{
    free(walk->content.data);
    free(walk->unzipped.data);
}

static bool walk_arrays(const struct walk *outer, const FTSENT *node, const char *name,
                        struct error *err)
{
    char *prefix = format_text(err, "%s/", name);
    struct walk walk = {node->fts_path, prefix, outer->visit, outer->context};
    const bool done = prefix && walk_file(&walk, name, (size_t)node->fts_statp->st_size, err);
    walk_release(&walk);
    free(prefix);
    return done;
}

/* By default a run lives inside the data folder. */
static bool holds_run(const FTSENT *folder)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/run.json", folder->fts_path);
    return folder->fts_level > 0 && access(path, F_OK) == 0;
}

/* Each folder's fts_number is the place of its files. */
static bool visit_node(struct walk *walk, FTS *tree, FTSENT *node, struct error *err)
{
    const enum walk_place place = node->fts_level > 0 ? node->fts_parent->fts_number : PLACE_PLAIN;
    const bool hidden = node->fts_level > 0 && node->fts_name[0] == '.';
    if ((node->fts_level > 0 && is_litter(node->fts_name, node->fts_namelen)) ||
        (node->fts_info == FTS_D && place == PLACE_HIDDEN)) {
        fts_set(tree, node, FTS_SKIP);
        return true;
    }
    if (node->fts_level > MAX_DEPTH)
        return fail(err, "%s: folders nest more than %d deep", node->fts_path, MAX_DEPTH);
    if (node->fts_info == FTS_DNR || node->fts_info == FTS_ERR || node->fts_info == FTS_NS)
        return node->fts_errno == ENOENT || hidden || place != PLACE_PLAIN ||
               fail_system(err, node->fts_errno, "cannot read %s", node->fts_path);
    if (node->fts_info == FTS_D)
        node->fts_number = hidden ? PLACE_HIDDEN : holds_run(node) ? PLACE_IN_RUN : place;
    if (node->fts_info != FTS_F && node->fts_info != FTS_SLNONE)
        return true;

    const char *name = node->fts_path + strlen(walk->root);
    const bool dangles = node->fts_info == FTS_SLNONE && place == PLACE_PLAIN;
    const struct walk_entry entry = {name + (*name == '/'), NULL, dangles ? PLACE_NOWHERE : place};
    walk->content.size = walk->taken = 0;
    return entry.place == PLACE_PLAIN && ends_with(name, ".npz") && !hidden
               ? walk_arrays(walk, node, entry.name, err)
               : visit_file(walk, node->fts_path, entry, err);
}

static bool walk_folder(struct walk *walk, struct error *err)
{
    FTS *tree = fts_open((char *[]){(char *)walk->root, NULL}, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    if (!tree)
        return fail_system(err, errno, "cannot read %s", walk->root);
    bool done = true;
    FTSENT *node;
    while (done && (errno = 0, node = fts_read(tree)))
        done = visit_node(walk, tree, node, err);
    if (done && errno != 0)
        done = fail_system(err, errno, "cannot read %s", walk->root);
    fts_close(tree);
    return done;
}

bool walk_files(const char *root, walk_visitor *visit, void *context, struct error *err)
{
    struct stat status;
    if (stat(root, &status) != 0)
        return is_url(root) ? fail_usage(err, "%s: a data set must be on this machine", root)
                            : fail_system(err, errno, "cannot open %s", root);
    if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))
        return fail(err, "%s: neither a folder nor a regular file", root);
    struct walk walk = {root, "", visit, context};
    bool done = S_ISDIR(status.st_mode)
                    ? walk_folder(&walk, err)
                    : walk_file(&walk, base_name(root), (size_t)status.st_size, err);
    walk_release(&walk);
    return done;
}
