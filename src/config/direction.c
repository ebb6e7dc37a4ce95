#include "config/direction.h"

#include "base/text.h"

#define LOWEST "loss error err mse rmse mae mape nll perplexity ppl wer cer ece brier hd95 fid"
#define HIGHEST                                                                                 \
    "accuracy acc auc auroc auprc aupr rocauc ap map precision recall sensitivity specificity " \
    "ppv npv f1 f2 dice iou miou jaccard mcc kappa r2 cindex bleu psnr ssim"

bool config_find_direction(struct config *config, struct error *err)
{
    if (config_gives(config, "best_is"))
        return true;
    const bool is_lowest = has_word_among(config->best_by, LOWEST);
    config->best_is = is_lowest ? BEST_LOWEST : BEST_HIGHEST;
    return (is_lowest != has_word_among(config->best_by, HIGHEST) &&
            !has_word_among(config->best_by, "neg negative minus")) ||
           fail_usage(err, "best_by is '%s', so say whether best_is highest or lowest",
                      config->best_by);
}
