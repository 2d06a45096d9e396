$hashes

#define ${SYMBOL}_LENGTH $length
$names

$about
static inline void ${symbol}_from(const char *const texts[$columns], int64_t ids[$length]) {
    tlflow_bag bag = {${symbol}_hashes_, $count, ids, $length};
    for (size_t k = 0; k < bag.length; k++) ids[k] = 0;
    for (uint32_t k = 0; k < $columns; k++) tlflow_bag_add_text(bag, texts[k] ? texts[k] : "", k);
}
