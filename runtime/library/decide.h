/* The positive class is predicted where its probability reaches the threshold, and else the likeliest other one. */
#define ${NAME}_POSITIVE $positive
#define ${NAME}_THRESHOLD ${threshold}f

/* The class for the $width logit(s) of one row, pixel or label. */
static inline int ${name}_decide(const float *logits) {
    const float pair[2] = {0, logits[0]}, *scores = $width == 1 ? pair : logits;
    int other = !${NAME}_POSITIVE;
    double total = 0;
    for (int k = 0; k < $classes; k++) {
        total += exp((double)scores[k] - scores[${NAME}_POSITIVE]);
        if (k != ${NAME}_POSITIVE && (scores[k] > scores[other] || (scores[k] == scores[other] && k < other))) other = k;
    }
    return (float)(1 / total) >= ${NAME}_THRESHOLD ? ${NAME}_POSITIVE : other;
}
