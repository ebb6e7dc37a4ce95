/* Each case is a set as people have them, and what must come of it. */
#include <png.h>

#include "config/load.h"
#include "data/codecs/decode.h"
#include "data/identities.h"
#include "data/run_classes.h"
#include "data/scan.h"
#include "support.h"

struct example {
    const char *files;  /* Words, in which {a,b} stands for both. Images go by their extension. */
    const char *result; /* What summary() gives; or "!" and part of the refusal. */
    const char *warning, *key, *table; /* Of each text file; or of each in turn, between \f. */
};

/* Images differ, unless their name says that they are a copy. */
static void write_one(const char *name, const char **tables)
{
    const struct path path = scratch("set/%s", name);
    const uint64_t noise = strstr(name, "twin") ? 0 : identity_of(name, strlen(name));
    png_image image = {.version = PNG_IMAGE_VERSION, .width = 10, .height = 1};
    uint8_t pixels[10] = {0, 255};
    write_little_endian(pixels + 2, sizeof noise, noise);
    if (names_image(name)) {
        ck_assert(png_image_write_to_file(&image, path.text, 0, pixels, 0, NULL));
    } else if (*tables && has_extension(name, "csv tsv txt json jsonl")) {
        write_file(path, *tables, strcspn(*tables, "\f"));
        *tables = strchr(*tables, '\f') ? strchr(*tables, '\f') + 1 : *tables;
    } else {
        write_file(path, "x", 1);
    }
}

static void write_all(struct span pattern, const char **table)
{
    char name[256] = "";
    append_text(name, sizeof name, "%.*s", SPAN(pattern));
    const char *open = strchr(name, '{'), *close = strchr(name, '}');
    if (!open)
        write_one(name, table);
    for (const char *choice = open; open && choice < close;
         choice += 1 + strcspn(choice + 1, ",}")) {
        char chosen[256] = "";
        append_text(chosen, sizeof chosen, "%.*s%.*s%s", (int)(open - name), name,
                    (int)strcspn(choice + 1, ",}"), choice + 1, close + 1);
        write_all(span_of(chosen), table);
    }
}

/* "cat,dog 0011 01 -": the classes, and the labels of the training, test and validation images.
 */
static void summarise(char *text, size_t size, const struct dataset_index *dataset)
{
    for (size_t i = 0; i < json_array_size(dataset->classes); i++)
        append_text(text, size, "%s%s", i ? "," : "",
                    json_string_value(json_array_get(dataset->classes, i)));
    for (enum split split = 0; split < SPLIT_COUNT; split++) {
        append_text(text, size, dataset->counts[split] ? " " : " -");
        for (size_t i = 0; i < dataset->counts[split]; i++)
            append_text(text, size, "%u", dataset->labels[split][i]);
    }
}

static void check_example(const struct example *example)
{
    const char *tables = example->table;
    for (const char *word = example->files; *word; word += strspn(word, " ")) {
        write_all((struct span){word, strcspn(word, " ")}, &tables);
        word += strcspn(word, " ");
    }
    struct config *config = config_create(&err);
    MUST(!example->key || config_override(config, example->key, &err));
    const struct data_options options = data_options_from(config);
    struct dataset_index *dataset = dataset_scan(scratch("set").text, &options, &err);
    if (dataset && !dataset_settle_classes(dataset, config, NULL, NULL, &err)) {
        dataset_destroy(dataset);
        dataset = NULL;
    }
    char found[4096] = "";
    if (dataset)
        summarise(found, sizeof found, dataset);
    const bool refused = *example->result == '!';
    ck_assert_msg(dataset ? strcmp(found, example->result) == 0
                          : refused && strstr(err.message, example->result + 1),
                  "%s: %s", example->files, dataset ? found : err.message);
    if (dataset) {
        char *warnings = json_dumps(dataset->warnings, 0);
        ck_assert_msg(example->warning ? strstr(warnings, example->warning) != NULL
                                       : strcmp(warnings, "[]") == 0,
                      "%s: %s", example->files, warnings);
        free(warnings);
    }
    dataset_destroy(dataset);
    config_destroy(config);
}

static const struct example names[] = {
    {"train/{cat,dog}_{1,2}.png test/dog_3.png", "cat,dog 0011 1 -"},
    {"train/{cat,dog}.{1,2}.png", "cat,dog 0011 - -"},
    {"{cat,dog}_{a7f,on}.png", "cat,dog 0011 - -"},
    {"{cat,sea_lion}_{2020,2021}_{05,06}.png", "cat,sea_lion 00001111 - -"},
    {"red_{fox,panda}_{1,2}.png sea_lion_1.png", "!first_word gives 2 classes (red, sea)"},
    {"red_{fox,panda}_{1,2}.png sea_lion_1.png", "red_fox,red_panda,sea_lion 00112 - -", NULL,
     "class_from=name"},
    {"red_{fox,panda}_1.png", "red 00 - -", NULL, "class_from=first_word"},
    {"apple{,_pie}_{1,2}.png",
     "!first_word gives 1 class (apple), and class_from: name gives 2 (apple, apple_pie)"},
    {"apple{,_pie}_{1,2}.png", "apple,apple_pie 0011 - -", NULL, "class_from=name"},
    {"cat_1.png dog_my_pet.png", "!dog_my_pet.png can be read in two ways"},
    {"stage_1_{001,002}.png", "!stage_1_001.png can be read in two ways"},
    {"stage_{1,2}_001.png normal_001.png", "normal,stage_1,stage_2 012 - -", NULL,
     "class_from=name"},
    {"class_{1,2}_{a,b}.png", "!can be read in two ways"},
    {"red_{fox,panda}{1,2}.png", "!gives 2 (red_fox, red_panda)"},
    {"{cat,dog}{1,-2,(3)}.png", "cat,dog 000111 - -", NULL, "class_from=name"},
    {"{cat,dog}{1,2}.png", "!cat1.png has no class"},
    {"IMG_{1,2}.png", "!IMG_1.png has no class"},
    {"scan_{1,2}.png", "!scan_1.png has no class"},
    {"{cat,dog,DSC}_1.png", "!DSC_1.png has no class"},
    {"{a,b}/{cat,dog}_1.png", "cat,dog 0101 - -", NULL, "class_from=name"},
    {"{cat,dog}_1.png", "!has no class", NULL, "class_from=folder"},
    {"{cat,dog}_1.png bird_1.heic", "!the class 'bird' would be lost"},
};

static const struct example folders[] = {
    {"x/y/{cat,dog}/{1,2}.png", "cat,dog 0011 - -"},
    {"Banana{,!Red}/1.png", "Banana,Banana!Red 10 - -"},
    {"cat/{IMG,DSC}_1.png", "cat 00 - -"},
    {"x/cat/scan_1.png", "cat 0 - -"},
    {"pets/{cat,dog}_1.png",
     "!their one class (class_from: folder), or their names may give 2 (cat, dog"},
    {"cat/P0{1,2}_1.png", "cat 00 - -", NULL, "class_from=folder"},
    {"images/{cat,dog}_1.png", "cat,dog 01 - -"},
    {"train/cat/P0{1,2}/1.png", "cat 00 - -"},
    {"{input,output}/1.png output/log.txt", "input,output 01 - -"},
    {"{car,train,truck}/1.png", "car,train,truck 012 - -"},
    {"{car/car,train/train}_1.png", "car,train 01 - -"},
    {"{control,test}/1.png", "control,test 01 - -"},
    {"{invalid,valid}/1.png", "invalid,valid 01 - -"},
    {"valid/1.png", "valid 0 - -"},
    {"{bullet_train,test_tube,train_station}/1.png",
     "bullet_train,test_tube,train_station 012 - -"},
    {"{car,test,train}/1.png", "!class_from"},
    {"{car,test,train}/1.png", "car,test,train 012 - -", NULL, "class_from=folder"},
    {"train/{cat,dog}_1.png other/1.png", "!train/ may be a class"},
    {"training/{cat,train}/1.png testing/{cat,train}_1.png", "cat,train 01 01 -"},
    {"train/{cat,images}/1.png test/images/1.png", "cat,images 01 1 -"},
    {"{cat,dog}/1.png dog/test/2.png", "cat,dog 011 - -"},
    {"{cat,.22}/1.png", "!the class '.22' would be lost"},
    {"{cat,dog,.ipynb_checkpoints,dog/.thumbnails,.git/a}/1.png", "cat,dog 01 - -"},
    {"{cat,dog,run}/1.png run/run.json", "!its folder holds a run"},
    {"{cat,dog}/1.png output/{run.json,a.csv} docs/a.md", "cat,dog 01 - -", "skipped docs/a.md"},
    {"{cat,dog}/1.png bird/1.dcm",
     "!the class 'bird' would be lost, since it has only files such as bird/1.dcm (DICOM"},
    {"train/{cat,dog}/1.png train/bird/1.xyz", "!the class 'bird' would be lost"},
    {"{cat,dog}/1.png dog/2.dcm", "cat,dog 01 - -", "dog/2.dcm: DICOM is not read"},
    {"{\xc3\xa8,\xc3\xa9}/1.png", "\xc3\xa8,\xc3\xa9 01 - -"},
    {"{\xe8,\xe9}/1.png", "!not UTF-8"},
    {"{a\tb,a\nb}/1.png", "!control characters"},
    {"{cat,dog}/\xe9.png", "cat,dog 01 - -"},
    {"train/cat_1.png train/dog/1.png", "!train/cat_1.png lies beside"},
};

static const struct example parts[] = {
    {"{train,val,test}/{cat,dog}/1.png", "cat,dog 01 01 01"},
    {"a/{Training,Validation,TEST}/{cat,dog}/1.png", "cat,dog 01 01 01"},
    {"{train_set,valid,test_images}/{cat,dog}/1.png", "cat,dog 01 01 01"},
    {"{train2017,val2017}/{cat,dog}/1.png", "cat,dog 01 - 01"},
    {"{train/train,test/test}/{cat,dog}/1.png", "cat,dog 01 01 -"},
    {"{seg_train/seg_train,seg_test/seg_test}/{cat,dog}/1.png seg_pred/seg_pred/1.png",
     "cat,dog 01 01 -", "seg_pred/ is not named like"},
    {"train/train/{cat,dog}.1.png test1/test1/1.png", "cat,dog 01 - -",
     "test pictures have no labels"},
    {"train/{train,val}/{cat,dog}/1.png", "cat,dog 01 - 01"},
    {"test/{train,test}/{cat,dog}/1.png", "cat,dog 01 01 -"},
    {"{train,test,test2,holdout}/{cat,dog}/1.png", "cat,dog 01 01 -", "holdout/ is not named like"},
    {"x/test/{cat,dog}/1.png", "cat,dog - 01 -"},
    {"val/{cat,dog}/1.png", "cat,dog 01 - -"},
    {"train/{cat,dog}/1.png test/{1,img_2}.png", "cat,dog 01 - -", "skipped 2 files"},
    {"train/{cat,dog}/1.png test/to_predict/1.png", "cat,dog 01 - -", "no labels"},
    {"train/{cat,dog}/1.png test/{cat_1,2}.png", "!test/2.png has no class"},
    {"train/{cat,dog}/1.png test/{cat,Dog}/1.png",
     "!'Dog', which the training examples spell 'dog'"},
    {"train/{cat,dog}/1.png test/Cat/1.png", "!'Cat', which the training examples spell 'cat'"},
    {"train/{cat,dog}/1.png test/{0,1}/1.png", "!no test example is of a class that is trained"},
    {"train/cat/1.png test/{cat,dog}/1.png", "cat,dog 0 01 -"},
    {"{a,b}/train/{cat,dog}/1.png",
     "!more than one data set (a/train/cat/1.png, b/train/cat/1.png)"},
    {"{a/train,b}/{cat,dog}/1.png", "!more than one data set"},
    {"{.,copy}/{train,test}/{cat,dog}/1.png", "!more than one data set"},
    {"{train,val,valid}/{cat,dog}/1.png", "!more than one data set"},
    {"{a,b}/{cat,dog}/1.png",
     "!b/ may be a class (class_from: folder), or one of more than one data set"},
    {"{cat,dog}/{P1,P2}/1.png", "cat,dog 0011 - -", NULL, "class_from=folder"},
    {"notes.txt", "!no data set found; expected"},
    {"a/{1,2}.dcm", "!a/1.dcm, but DICOM is not read; convert"},
    {"data.parquet", "!Parquet is not read; with pyarrow"},
    {"data.h5", "!HDF5 is not read; with h5py"},
    {"{train,test}.zip", "!unpack it"},
};

#define PATIENTS "images/P{1,2}_{1,2}.png labels.csv"
#define RIGHT "a,b 0110 - -"

static const struct example tables[] = {
    {"train/{n1/images/n1,n2/images/n2}_0.JPEG train/n1/n1_boxes.txt "
     "{val/images/val,test/images/test}_{0,1}.JPEG val/val_annotations.txt",
     "n1,n2 01 - 10", "test pictures have no labels", NULL,
     "val_0.JPEG\tn2\t0\t32\t44\t62\nval_1.JPEG\tn1\t1\t2\t3\t4\n"},
    {PATIENTS, RIGHT, NULL, NULL, "file,label\nP1_1.png,a\nP1_2.png,b\nP2_1.png,b\nP2_2.png,a"},
    {PATIENTS, RIGHT, NULL, NULL,
     "\ufeffExport, 2024;;\r\n;;\r\n\"Label\";Note;Image\r\na;\"x;\r\ny\";P1_1\r\n\r\n\" "
     "b\";1,5;images/P1_2.png\r\nb\u00a0;;p2_1.PNG\r\n;;\r\na;;C:\\old\\P2_2.dcm\r\n"},
    {PATIENTS, "a,b 0011 - -", NULL, NULL,
     "P2_2\tb\rP1_2\ta\r./images/P2_1\tb\rdata/set/images/P1_1\ta\r"},
    {PATIENTS, RIGHT, NULL, NULL,
     ",id,age,class\n0,P1_1,7,a\n1,P1_2,7,b\n,id,age,class\n0,P2_1,8,b\n1,P2_2,8,a\n1,P2_2,8,a\n"},
    {PATIENTS, RIGHT, NULL, NULL,
     "file,patient,diagnosis\nP1_1,1,a\nP1_2,1,b\nP2_1,2,b\nP2_2,2,a\n"},
    {PATIENTS, "a,b 0011 - -", NULL, NULL, "Datei;Befund\nP1_1;a\nP1_2;a\nP2_1;b\nP2_2;b\n"},
    {PATIENTS, "!'Befund' (a, b; class_from: table), or those of the paths (P1, P2", NULL, NULL,
     "Datei;Befund\nP1_1;a\nP1_2;b\nP2_1;b\nP2_2;a\n"},
    {PATIENTS, "!any of the columns 'sex', 'grade' may hold the classes; set label_column", NULL,
     NULL, "file,sex,grade\nP1_1,f,a\nP1_2,f,b\n"},
    {PATIENTS, "a,b 01 - -", "2 files, such as images/P2_1.png: the table has no row",
     "label_column=Grade", "file,sex,grade\nP1_1,f,a\nP1_2,f,b\n"},
    {PATIENTS, "!label_column is 'x', but the columns are 'file', 'sex'", NULL, "label_column=x",
     "file,sex\nP1_1,f\n"},
    {PATIENTS, "a,b 011 - -", "an empty label", NULL,
     "file,label\nP1_1,a\nP1_2,b\nP2_1,b\nP2_2,\n"},
    {PATIENTS, "a,b 01 1 0", NULL, NULL,
     "file,label,split\nP1_1,a,train\nP1_2,b,Test\nP2_1,b,train\nP2_2,a,valid\n"},
    {PATIENTS, "!line 3: the column 'split' has 'x'", NULL, NULL,
     "file,label,split\nP1_1,a,train\nP1_2,b,x\n"},
    {PATIENTS, "!labels.csv: line 2: there is no picture 'P0_1.png'", NULL, NULL,
     "file,label\nP0_1.png,a\nP1_2.png,b\n"},
    {PATIENTS, "!line 1: there is no picture 'P0_1'", NULL, NULL, "P0_1,a\nP1_1,a\nP1_2,b\n"},
    {PATIENTS, "!line 5: there is no picture 'other/P2_1.png'", NULL, NULL,
     "file,note,label\nP1_1.png,\"x\ny\",a\n\nother/P2_1.png,,b\n"},
    {PATIENTS, "!line 4: images/P1_1.png is 'b' here, but 'a' on line 2", NULL, NULL,
     "file,label\nP1_1.png,a\nP1_2.png,b\nimages/P1_1,b\n"},
    {PATIENTS, "!line 3: it names no picture", NULL, NULL, "file,label\nP1_1.png,a\n,b\n"},
    {PATIENTS, "!line 3: it has 3 cells", NULL, NULL, "file,label\nP1_1.png,a\nP1_2.png,b, c\n"},
    {PATIENTS, "!line 3: the label 'Benign' is nearly line 2's 'benign'", NULL, NULL,
     "file,label\nP1_1.png,benign\nP1_2.png,Benign\n"},
    {PATIENTS, "!the label 'a.' is nearly", NULL, NULL, "file,label\nP1_1.png,a\nP1_2.png,a.\n"},
    {PATIENTS, "!the label '1.0' is nearly", NULL, NULL, "file,label\nP1_1.png,1\nP1_2.png,1.0\n"},
    {PATIENTS, "NA,a 1101 - -", NULL, "class_from=table",
     "file,label\nP1_1,a\nP1_2,a\nP2_1,NA\nP2_2,a\n"},
    {PATIENTS, "!line 3: the label 'NA' may be a class", NULL, NULL,
     "file,label\nP1_1.png,a\nP1_2.png,NA\n"},
    {PATIENTS, "!line 3: the label '#REF!' may be a class", NULL, NULL,
     "file,label\nP1_1.png,a\nP1_2.png,#REF!\n"},
    {PATIENTS, "!any of the columns 'diagnosis', 'category'", NULL, NULL,
     "file,diagnosis,category\nP1_1,a,in\nP1_2,b,out\n"},
    {"{cat,dog}/{1,2}.png a.csv", "cat,dog 011 0 -", NULL, NULL,
     "file,split\ncat/1.png,train\ncat/2.png,test\ndog/1.png,train\ndog/2.png,train\n"},
    {"{a,b}.png a.csv", "!'split' may give a split", NULL, NULL,
     "file,label,split\na.png,0,0\nb.png,1,2\n"},
    {"{train,test}/{1,2}.png {train,test}.csv", "a,b 10 10 -", NULL, NULL,
     "file,label\n1.png,b\n2.png,a\n"},
    {"{train,valid}/{1.png,2.png,_classes.csv}", "a,b 10 - 10", NULL, NULL,
     "file,label\n1.png,b\n2.png,a\n"},
    {"{a,b}.png {train,test}.csv", "!test.csv: line 2: a.png is 'test' here", NULL, NULL,
     "file,label\na.png,0\nb.png,1\n"},
    {"{photo,scan}_1.png metadata.jsonl",
     "!metadata.jsonl may hold the classes, but cannot be used: line 1"},
    {"train/1.png test/2.png a.csv", "!put one group", NULL, "group_column=p",
     "file,p,label\n1.png,P003,a\n2.png,P3,a\n"},
    {"{1,2}.png a.csv", "!line 3: the column 'p' has 'NA'", NULL, "group_column=p",
     "file,p,label\n1.png,A,a\n2.png,NA,b\n"},
    {PATIENTS, "!line 3: a quote is never closed", NULL, NULL,
     "file,label\nP1_1.png,a\nP1_2.png,\"b\nP2_1.png,b\n"},
    {PATIENTS, "!line 2: not UTF-8", NULL, NULL, "file,label\nP1_1.png,b\xe9nin\n"},
    {PATIENTS, "!none of its columns names pictures", NULL, NULL, "patient,label\nP1,a\nP2,b\n"},
    {PATIENTS, "P1,P2 0011 - -", "labels.csv", "class_from=first_word", "file,label\nP1_1.png,a\n"},
    {"P{1,2,3}/1.png info.csv", "!info.csv may hold the classes", NULL, NULL,
     "who,what\nP1,a\nP2,b\nP3,a\n"},
    {"P{1,2}_1.png list.xlsx", "!save it as CSV UTF-8"},
    {"P{1,2}/1.png labels.csv", "a,b 10 - -", NULL, NULL, "file,label\nP1/1.png,b\nP2\\1.png,a\n"},
    {"P{1,2}/1.png labels.csv", "!line 2: '1.png' may be P1/1.png or P2/1.png", NULL, NULL,
     "file,label\n1.png,b\n"},
    {"{cat,dog}/1.png classes.csv", "cat,dog 01 - -", "skipped classes.csv", NULL,
     "class,legs\ncat,four\ndog,4\n"},
    {"{cat,dog}_1.png sizes.csv", "cat,dog 01 - -", "skipped sizes.csv", NULL,
     "file,width\ncat_1.png,2\ndog_1.png,2\n"},
    {"{cat,dog}/1.png a.csv", "!line 2: cat/1.png is a 'dog' here", NULL, NULL,
     "file,label\ncat/1.png,dog\ndog/1.png,cat\n"},
    {"{cat,dog,fox}/1.png a.csv", "!the class 'fox' would be lost", NULL, NULL,
     "file,label\ncat/1.png,cat\ndog/1.png,dog\n"},
    {"{a,b}.png {x,y}.csv", "!both x.csv and y.csv name the pictures; set labels_path", NULL, NULL,
     "file,label\na.png,0\nb.png,1\n"},
    {"{a,b}.png {x,y}.csv", "0,1 01 - -", "skipped x.csv", "labels_path=y.csv",
     "file,label\na.png,0\nb.png,1\n"},
    {"{a,b}.png x.csv", "!labels_path: cannot open z.csv", NULL, "labels_path=z.csv",
     "file,label\n"},
    {"{a,b}/1.png", "!group_column needs a table", NULL, "group_column=patient"},
    {"{train,test}/{1,2}.png train.csv", "0,1 10 - -", "test pictures have no labels", NULL,
     "id,label\n1,1\n2,0\n"},
    {"train/{a,b}/1.png test/x.png submission.csv", "a,b 01 - -", "names no training picture", NULL,
     "id,label\nx.png,a\n"},
    {"{0,1,2}.png a.csv", "!both the columns 1 and 'id' name pictures; set file_column", NULL, NULL,
     ",id,label\n0,2,a\n1,0,b\n2,1,b\n"},
    {"{0,1,2}.png a.csv", "a,b 110 - -", NULL, "file_column=id",
     ",id,label\n0,2,a\n1,0,b\n2,1,b\n"},
    {"train/{1,2}.png test/3.png a.csv",
     "!lines 4 and 3 put one group (group_column) among both the test and the training", NULL,
     "group_column=p", "file,p,label\n1.png,A,a\n2.png,B,b\n3.png,b,b\n"},
    {"{1,2}.png a.csv", "!line 3: the column 'p' is empty", NULL, "group_column=p",
     "file,p,label\n1.png,A,a\n2.png,,b\n"},
    {"{cat/a,dog/b}.png a.csv", "cat,dog 01 - -", NULL, "group_column=p",
     "file,p\na.png,A\nb.png,B\n"},
    {"{cat/a,dog/b,dog/c}.png a.csv", "!dog/c.png has no row in the table", NULL, "group_column=p",
     "file,p\na.png,A\nb.png,B\n"},
};

#define FOUR "{1,2,3,4}.png a.csv"
#define PETS "images/{cat,dog}/{1,2}.png "

/* Whatever may hold labels, a split, patients or masks is understood, or refused until a key
 * decides.
 */
static const struct example conflicts[] = {
    {"{a,b}/x{,_mask}.png",
     "!look like segmentation masks, and would be trained on as images; if they are images, list "
     "them in a table or rename them. To learn them, set task: segmentation. To pass it over, set "
     "ignore: [\"*_mask*\"]"},
    {"{a,b}/x{,_mask,_mask_1}.png", "a,b 01 - -", NULL, "ignore=*_mask*"},
    {"{a,b}/{x.jpg,x-Seg.png}", "![\"*-Seg*\"]"},
    {"{a,b}/{,gt_}1.png", "![\"gt_*\"]"},
    {"{cat,dog}_1{,_segmentation}.png", "!masks"},
    {"{images,masks}/1.png", "![\"masks/\"]"},
    {"{a,b}/{images,lung_masks}/1.png", "![\"lung_masks/\"]", NULL, "class_from=folder"},
    {"{a,b}/{images,masks}/1.png", "a,b 01 - -", NULL, "ignore=[masks/]"},
    {"{mask,no_mask}/1.png", "mask,no_mask 01 - -", NULL, "class_from=folder"},
    {"{with,without}_mask/1_mask.png", "with_mask,without_mask 01 - -"},
    {"{train,test}/a/twin.png train/b/1.png", "!1 of the 1 test examples are copies"},
    {"{train,val}/a/twin.png {train,val}/b/{1,2}.png", "a,b 011 - 11",
     "left out 1 of the 3 validation"},
    {"{train,eval}/{a,b}/1.png", "!eval/ has the classes of train/"},
    {"{train,eval}/{a,b}/1.png", "a,b 01 - -", NULL, "ignore=eval"},
    {"my_train/1.png their_test/1.png", "!may be classes (then list them"},
    {"{Frog,frog}/1.png", "!'Frog' and 'frog' would be two classes"},
    {"{07,7}/1.png", "!'07' and '7' would be two classes"},
    {"{0,0.0}/1.png", "!'0' and '0.0' would be two classes"},
    {"{1,2}{0,1,2,3,4,5}/1.png", "!12 different numbers for 12 examples"},
    {"{a,b}/1.png", "b,c,a 20 - -", NULL, "classes=[b, c, a]"},
    {"{a,B}/1.png", "!the class 'B', which is not among the model's (a, b); if it is 'b'", NULL,
     "classes=[a, b]"},
    {"{a,b}/1.png", "!classes lists both 'a' and 'A'", NULL, "classes=[a, b, A]"},
    {"{a,b}/1.png setid.mat", "!setid.mat may hold a split"},
    {"{a,b}/1.png patients.pkl", "!patients.pkl may hold patients"},
    {"{a,b}/1.png imagelabels.mat", "!imagelabels.mat may hold the classes"},
    {"{a,b}/1.png study.xlsx", "!study.xlsx may hold the classes"},
    {"{a,b}/x.{png,xml}", "!a file for each image is not read"},
    {"{a,b}/x.{png,xml}", "a,b 01 - -", NULL, "ignore=*.xml"},
    {"{a,b}/1.png coco.json", "!coco.json may hold the classes", NULL, NULL,
     "{\"file\": \"a/1.png\"}"},
    {"{a,b}/1.png info.json", "a,b 01 - -", "skipped info.json", NULL, "{\"version\": \"1\"}"},
};

static const struct example more_tables[] = {
    {FOUR, "a,b 01 1 0", NULL, NULL, "file,x,phase\n1,a,train\n2,b,train\n3,b,test\n4,a,val\n"},
    {FOUR, "a,b 011 0 -", NULL, NULL,
     "file,label,dataset,split\n1,a,x,train\n2,b,y,train\n3,b,x,train\n4,a,y,test\n"},
    {FOUR, "a,b 0110 - -", NULL, NULL, "file,label,dataset\n1,a,x\n2,b,y\n3,b,x\n4,a,y\n"},
    {FOUR, "car,train 0111 - -", NULL, NULL, "file,label\n1,car\n2,train\n3,train\n4,train\n"},
    {"{1,2}.png a.csv", "!'s1' and 's2' may be the split_column", NULL, NULL,
     "file,label,s1,s2\n1.png,a,train,test\n2.png,a,test,train\n"},
    {"{1,2,3}.png a.csv", "a,b 01 0 -", NULL, "split_column=s2",
     "file,label,s1,s2\n1,a,train,test\n2,a,test,train\n3,b,train,train\n"},
    {"{1,2}.png a.csv", "!split_column is 'x', but the columns are", NULL, "split_column=x",
     "file,label\n1.png,a\n2.png,b\n"},
    {"{1,2}.png a.csv", "!'is_valid' may give a split", NULL, NULL,
     "file,label,is_valid\n1.png,a,True\n2.png,b,False\n"},
    {"{1,2}.png a.csv", "a,b 01 - -", NULL, "split_column=none",
     "file,label,fold\n1.png,a,0\n2.png,b,1\n"},
    {"{1,2}.png a.csv", "!'study_id' may name patients", NULL, NULL,
     "file,label,study_id\n1.png,a,7\n2.png,b,7\n"},
    {"{1,2}.png a.csv", "a,b 01 - -", NULL, "group_column=none",
     "file,label,study_id\n1.png,a,7\n2.png,b,7\n"},
    {"{train/1,test/2}.png a.csv", "!put one group", NULL, NULL,
     "file,label,Patient No.,lesion_id\n1.png,a,7,x\n2.png,a,7,y\n"},
    {"{train/a/1,test/a/2}.png a.csv", "!put one group", NULL, "class_from=folder",
     "file,subject\n1.png,7\n2.png,7\n"},
    {"{train/1,test/2}.png a.csv b.csv", "!put one group", NULL, NULL,
     "file,label\n1.png,a\n2.png,a\n\ffile,patient\n1.png,7\n2.png,7\n"},
    {"{a,b}/1.png clinic.csv", "!clinic.csv may hold patients", NULL, NULL,
     "patient_id,age\nP7,50\n"},
    {FOUR " b.csv", "a,b 011 0 -", NULL, NULL,
     "file,label\n1,a\n2,b\n3,b\n4,a\n\ffile,part\n1,train\n2,train\n3,train\n4,test\n"},
    {PETS "meta/{train,test}.txt", "cat,dog 011 0 -", NULL, NULL, "cat/1\ndog/1\ndog/2\n\fcat/2\n"},
    {PETS "list_val.txt", "cat,dog 011 - 0", NULL, NULL, "images/cat/2.png\r\n"},
    {PETS "test.csv", "cat,dog 011 0 -", NULL, NULL, "file,label\ncat/2.png,cat\n"},
    {PETS "train.txt", "!images/cat/2.png is neither in train.txt nor", NULL, NULL,
     "cat/1\ndog/1\ndog/2\n"},
    {PETS "{train,test}.txt", "!cat/1.png is 'train' here, but 'test'", NULL, NULL, "cat/1\n"},
    {PETS "fold1.txt", "!may be a split", NULL, NULL, "cat/1\ndog/1\n"},
    {PETS "train_test_split.txt", "!may hold a split", NULL, NULL, "7 0\n8 1\n"},
    {PETS "{classes,labels,README}.txt", "cat,dog 0011 - -", "skipped 3 files", NULL,
     "cat\ndog\n\fCat\nDog\n\fPets\nby caf\xe9\n"},
    {"{1,2,3,4}.png {train,val}.txt", "0,1 010 - 1", NULL, NULL,
     "1.png 0\n2.png  1\n3.png 0 \n\f4.png 1\n"},
    {"{1,2}.png a.txt", "red fox,sea lion 10 - -", NULL, NULL, "1.png\tsea lion\n2.png\tred fox\n"},
    {"p{0,1}/{x,y}.png metadata.jsonl", "1,a 101 0 -", NULL, NULL,
     "\ufeff{\"file_name\": \"p0/x.png\", \"label\": \"a\", \"split\": \"train\"}\r\n\n"
     "{\"split\": \"train\", \"label\": 1, \"file_name\": \"p0/y.png\", \"note\": [1]}\n"
     "{\"file_name\": \"p1/x.png\", \"label\": \"a\", \"split\": \"train\"}\n"
     "{\"file_name\": \"p1/y.png\", \"label\": 1, \"split\": \"test\"}"},
    {"{train,valid}/{1.png,2.png,_classes.csv}", "b,c 10 - 01", NULL, NULL,
     "filename, a, b, c\n1.png, 0, 0, 1\n2.png, 0, 1, "
     "0\n\ffilename,c,b\n1.png,0.0,1.0\n2.png,1.0,0.0\n"},
    {"{1,2}.png a.csv", "!line 3 needs exactly one 1", NULL, NULL,
     "file,a,b\n1.png,0,1\n2.png,1,1\n"},
    {"{x7,y8}.png a.csv", "a,b 01 - -", NULL, NULL, "md5,scale,label\nx7,1,a\ny8,2,b\n"},
    {"{x7,y8}.png a.csv", "0,1 01 - -", NULL, NULL, "sha256,Befund\nx7,0\ny8,1\n"},
    {FOUR, "!4 different numbers for 4 examples", NULL, NULL,
     "file,target\n1.png,0.25\n2.png,1.5\n3.png,7\n4.png,2.5\n"},
    {FOUR, "!'A' and 'a' would be two classes", NULL, "class_from=table",
     "file,label\n1,A\n2,a\n3,a\n4,a\n"},
    {FOUR, "a,b 011 - -", NULL, "ignore=[4.png]", "file,label\n1,a\n2,b\n3,b\n4,a\n"},
};

START_TEST(what_may_matter_is_not_passed_over)
{
    check_example(&conflicts[_i]);
}
END_TEST

START_TEST(tables_and_lists_give_splits_and_groups)
{
    check_example(&more_tables[_i]);
}
END_TEST

START_TEST(classes_come_from_names)
{
    check_example(&names[_i]);
}
END_TEST

START_TEST(classes_come_from_folders)
{
    check_example(&folders[_i]);
}
END_TEST

START_TEST(the_parts_of_a_set_are_found)
{
    check_example(&parts[_i]);
}
END_TEST

START_TEST(classes_come_from_a_table)
{
    check_example(&tables[_i]);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, classes_come_from_names, 0, COUNT_OF(names));
    tcase_add_loop_test(tests, classes_come_from_folders, 0, COUNT_OF(folders));
    tcase_add_loop_test(tests, the_parts_of_a_set_are_found, 0, COUNT_OF(parts));
    tcase_add_loop_test(tests, classes_come_from_a_table, 0, COUNT_OF(tables));
    tcase_add_loop_test(tests, what_may_matter_is_not_passed_over, 0, COUNT_OF(conflicts));
    tcase_add_loop_test(tests, tables_and_lists_give_splits_and_groups, 0, COUNT_OF(more_tables));
}
