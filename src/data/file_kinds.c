#include "data/file_kinds.h"

#include <string.h>

#include "base/text.h"

#define STRANGER "no part of the data set"
#define WAY_IN \
    "save the pictures as PNG files in a folder for each class, or as an .npz like MedMNIST's"

const struct file_kind
    table_kind = {"a table that gives no classes here", WEIGHT_NONE,
                  "csv tsv txt lst list jsonl ndjson"},
    spreadsheet_kind = {"a spreadsheet is not read; if it holds the labels, save it as CSV UTF-8",
                        WEIGHT_NONE, "xlsx xls xlsm ods numbers"},
    document_kind = {"JSON and XML are not read; save what matters of it as CSV or JSON Lines",
                     WEIGHT_NONE, "json xml geojson"},
    store_kind = {"this format is not read; save what matters of it as CSV", WEIGHT_UNKNOWN,
                  "mat pkl pickle feather arrow db sqlite rds"},
    ignored_kind = {"ignore names it", WEIGHT_NONE},
    hidden_image_kind = {"its folder is hidden; to use it, take the dot from the folder's name",
                         WEIGHT_IMAGE},
    run_image_kind = {"its folder holds a run; keep runs and pictures apart", WEIGHT_IMAGE},
    run_file_kind = {NULL, WEIGHT_NONE},
    dangling_link_kind = {"a link to something that is missing, or outside the archive",
                          WEIGHT_UNKNOWN},
    unknown_kind = {STRANGER, WEIGHT_UNKNOWN};

static const struct file_kind others[] = {
    {"DICOM is not read; convert it to 16-bit PNG or TIFF with dcmtk's dcm2pnm or with pydicom, "
     "and set pixel_range",
     WEIGHT_IMAGE,
     "dcm dicom",
     {128, "DICM"}},
    {"Parquet is not read; with pyarrow, " WAY_IN, WEIGHT_SET, "parquet", {0, "PAR1"}},
    {"HDF5 is not read; with h5py, " WAY_IN, WEIGHT_SET, "h5 hdf5", {0, "\x89HDF"}},
    {"of NumPy's arrays, only x_train, y_train, train_images, train_labels and their like for val "
     "and test are read",
     WEIGHT_SET, "npy"},
    {"an archive inside the set is not opened; unpack it, or name it as the data set", WEIGHT_SET,
     "zip tar tgz npz 7z rar xz bz2"},
    {"pictures of this format are not read; convert them to PNG", WEIGHT_IMAGE,
     "heic heif avif jxl jp2 j2k ppm pgm pbm pnm tga exr psd ico nii mha mhd nrrd czi nd2 fits"},
    {STRANGER, WEIGHT_NONE, "md rst yml yaml html log ini py ipynb sh"},
};

static bool is_of_kind(const struct file_kind *kind, const char *name, const struct bytes *head)
{
    const char *mark = kind->mark.text;
    return has_extension(name, kind->extensions) ||
           (mark && head->size >= kind->mark.offset + strlen(mark) &&
            memcmp(head->data + kind->mark.offset, mark, strlen(mark)) == 0);
}

const struct file_kind *file_kind_of(const char *name, const struct bytes *head)
{
    /* nii.gz and tar.gz go by what comes first. */
    const size_t length = strlen(base_name(name)) - (ends_with(name, ".gz") ? strlen(".gz") : 0);
    const struct name end =
        name_of("%.*s", (int)min_size(length, 16), base_name(name) + length - min_size(length, 16));
    static const struct file_kind *const named[] = {&table_kind, &spreadsheet_kind, &document_kind,
                                                    &store_kind};
    if (ends_with(name, "_boxes.txt")) /* Tiny ImageNet has one beside each class's images. */
        return &unknown_kind;
    for (size_t i = 0; i < COUNT_OF(named); i++)
        if (is_of_kind(named[i], name, head))
            return named[i];
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (is_of_kind(&others[i], end.text, head))
            return &others[i];
    return ends_with(name, ".gz") && is_of_kind(&table_kind, end.text, head) ? &store_kind
                                                                             : &unknown_kind;
}
