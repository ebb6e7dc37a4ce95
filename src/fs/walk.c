#include "fs/walk.h"

#include <archive.h>
#include <archive_entry.h>
#include <fts.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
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
    walk_visitor *visit;
    void *context;
    struct archive *archive; /* NULL in a folder. */
    const char *path;        /* Of the file being visited. */
    bool is_link;            /* The archive's entry is one, and so has no content. */
    size_t budget;           /* Bytes that the archive may still yield. */
    struct bytes content, unzipped;
};

static bool is_litter(const char *name, size_t length)
{
    static const char *const litter[] = {"__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir"};
    for (size_t i = 0; i < COUNT_OF(litter); i++)
        if (length == strlen(litter[i]) && strncasecmp(name, litter[i], length) == 0)
            return true;
    return name[0] == '.';
}

static bool passes_through_litter(const char *path)
{
    for (size_t length; *path; path += length + (path[length] == '/')) {
        length = strcspn(path, "/");
        if (is_litter(path, length))
            return true;
    }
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

static bool read_entry(struct archive *archive, const char *path, size_t limit, struct bytes *bytes,
                       struct error *err)
{
    for (bytes->size = 0; bytes->size <= limit;) {
        if (!bytes_reserve(bytes, bytes->size + READ_BYTES, err))
            return false;
        la_ssize_t got = archive_read_data(archive, bytes->data + bytes->size, READ_BYTES);
        if (got <= 0)
            return got == 0 || fail_archive(archive, path, err);
        bytes->size += (size_t)got;
    }
    return fail_damaged(err, "%s: expands beyond the limit of %zu bytes", path, limit);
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
    bool read = opened ? read_entry(archive, walk->path,
                                    min_size(limit, expansion_limit(walk->content.size)),
                                    &walk->unzipped, err)
                       : fail_archive(archive, walk->path, err);
    archive_read_free(archive);
    return read;
}

const struct bytes *walk_read(struct walk *walk, size_t limit, struct error *err)
{
    if (walk->is_link) {
        error_set(
            err, ERROR_FAILED, 0,
            "%s: a link; unpack the archive, or make it with tar --dereference --hard-dereference",
            walk->path);
        return NULL;
    }
    if (walk->archive ? !read_entry(walk->archive, walk->path, min_size(limit, walk->budget),
                                    &walk->content, err)
                      : !file_read(user_paths(), walk->path, limit, &walk->content, err))
        return NULL;
    if (!ends_with_ignoring_case(walk->path, ".gz"))
        return &walk->content;
    return gunzip(walk, limit, err) ? &walk->unzipped : NULL;
}

/* macOS spells an accent apart from its letter and others do not, so one class could seem two. */
static bool visit_name(struct walk *walk, const char *name, struct error *err)
{
    utf8proc_uint8_t *composed = NULL;
    const utf8proc_ssize_t length =
        utf8proc_map((const utf8proc_uint8_t *)name, 0, &composed,
                     UTF8PROC_NULLTERM | UTF8PROC_STABLE | UTF8PROC_COMPOSE);
    if (length == UTF8PROC_ERROR_NOMEM)
        return fail_memory(err);
    bool visited = walk->visit(walk->context, walk, length < 0 ? name : (char *)composed, err);
    free(composed);
    return visited;
}

static bool visit_entry(struct walk *walk, struct archive_entry *entry, struct error *err)
{
    const char *name = archive_entry_pathname(entry);
    if (!name)
        return fail_damaged(err, "%s: an entry has no readable name", walk->root);
    while (starts_with(name, "./"))
        name += 2;
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s: %s", walk->root, name);
    size_t size = archive_entry_size(entry) > 0 ? (size_t)archive_entry_size(entry) : 0;
    if (size_sum(size, 512) > walk->budget)
        return fail_damaged(err,
                            "%s: expands more than %d times over; unpack it yourself if it is "
                            "to be trusted",
                            walk->root, MAX_EXPANSION);
    walk->path = path;
    walk->content.size = 0;
    walk->is_link = archive_entry_filetype(entry) == AE_IFLNK || archive_entry_hardlink(entry);
    bool visited = (archive_entry_filetype(entry) != AE_IFREG && !walk->is_link) ||
                   passes_through_litter(name) || visit_name(walk, name, err);
    walk->budget -= min_size(walk->budget, max_size(size, walk->content.size) + 512);
    walk->path = NULL;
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

static bool walk_file(struct walk *walk, size_t size, struct error *err)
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
        walk->path = walk->root;
        done = visit_name(walk, base_name(walk->root), err);
    } else {
        done = fail_archive(archive, walk->root, err);
    }
    uselocale(before);
    if (utf8)
        freelocale(utf8);
    archive_read_free(archive);
    return done;
}

/* By default a run lives inside the data folder, where its files come and go during the walk. */
static bool holds_run(const FTSENT *folder)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/run.json", folder->fts_path);
    return access(path, F_OK) == 0 ||
           (folder->fts_level == 1 && strcmp(folder->fts_name, "output") == 0);
}

static bool visit_node(struct walk *walk, FTS *tree, FTSENT *node, struct error *err)
{
    if (node->fts_level > 0 && (is_litter(node->fts_name, node->fts_namelen) ||
                                (node->fts_info == FTS_D && holds_run(node)))) {
        fts_set(tree, node, FTS_SKIP);
        return true;
    }
    if (node->fts_level > MAX_DEPTH)
        return fail(err, "%s: folders nest more than %d deep", node->fts_path, MAX_DEPTH);
    if (node->fts_info == FTS_DNR || node->fts_info == FTS_ERR || node->fts_info == FTS_NS)
        return node->fts_errno == ENOENT ||
               fail_system(err, node->fts_errno, "cannot read %s", node->fts_path);
    if (node->fts_info != FTS_F && node->fts_info != FTS_SLNONE)
        return true;
    const char *name = node->fts_path + strlen(walk->root);
    walk->path = node->fts_path;
    return visit_name(walk, name + (*name == '/'), err);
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
        return fail_system(err, errno, "cannot open %s", root);
    if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))
        return fail(err, "%s: neither a folder nor a regular file", root);
    struct walk walk = {.root = root, .visit = visit, .context = context};
    bool done = S_ISDIR(status.st_mode) ? walk_folder(&walk, err)
                                        : walk_file(&walk, (size_t)status.st_size, err);
    free(walk.content.data);
    free(walk.unzipped.data);
    return done;
}
