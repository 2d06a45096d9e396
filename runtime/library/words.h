/* Texts become ids here as they did in training. This part is the same for all models. */
#ifndef TLFLOW_WORDS
#define TLFLOW_WORDS 1

typedef struct tlflow_bag {
    const uint32_t *hashes; /* sorted; a hash's id is its place among them, counted from 1 */
    size_t count;
    int64_t *ids; /* one row: each of its ids once, in rising order, and then zeros */
    size_t length;
} tlflow_bag;

/* `kind` is 0 for a word, 1 for a pair of words and 2 for an n-gram. A full row loses its largest id. */
static inline void tlflow_bag_add(tlflow_bag bag, uint32_t kind, uint32_t sum) {
    uint32_t hash = ((uint32_t)(sum * 0x9E3779B1u) >> 11) + (kind << 21);
    size_t low = 0, high = bag.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (bag.hashes[middle] < hash) low = middle + 1;
        else high = middle;
    }
    if (low == bag.count || bag.hashes[low] != hash) return;
    int64_t id = (int64_t)low + 1;
    for (size_t k = 0; k < bag.length && id && bag.ids[k] != id; k++) {
        int64_t old = bag.ids[k];
        if (old && old < id) continue;
        bag.ids[k] = id;
        id = old;
    }
}

/* Takes the next character of some UTF-8. A capital becomes its small letter, and any blank a space. */
static inline uint32_t tlflow_next_character(const char **text) {
    uint32_t c = (unsigned char)*(*text)++;
    int more = c >= 0xF0 ? 3 : c >= 0xE0 ? 2 : c >= 0xC0 ? 1 : 0;
    if (more) c &= 0x3Fu >> more;
    for (; more && (**text & 0xC0) == 0x80; more--) c = c << 6 | (uint32_t)(*(*text)++ & 0x3F);
    if (c < ' ' || c == 0xA0) return ' ';
    int is_latin_capital = (c >= 'A' && c <= 'Z') || (c >= 0xC0 && c <= 0xDE);
    return is_latin_capital || (c >= 0x391 && c <= 0x3A9) || (c >= 0x410 && c <= 0x42F) ? c + 32 : c;
}

/* Adds the words, the pairs of words and the runs of four characters. `salt` is the number of the text's column. */
static inline void tlflow_bag_add_text(tlflow_bag bag, const char *text, uint32_t salt) {
    const uint32_t base = 0x01000193u;
    uint32_t recent[3] = {0, 0, ' '}, word = 0, previous = 0;
    int is_open = 0, has_previous = 0, was_letter = 0, is_last = 0;
    for (int taken = 0; !is_last; taken++) {
        is_last = !*text || taken == 10000;
        uint32_t c = is_last ? (uint32_t)' ' : tlflow_next_character(&text);
        int is_letter = (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 0xC0 && c <= 0x1FFF);
        if (is_open && !(is_letter && was_letter)) {
            tlflow_bag_add(bag, 0, word + salt);
            if (has_previous) tlflow_bag_add(bag, 1, previous * 0x85EBCA6Bu + word + salt);
            previous = word;
            has_previous = 1;
            word = 0;
        }
        is_open = c != ' ';
        was_letter = is_letter;
        if (is_open) word = word * base + c;
        if (taken >= 2) tlflow_bag_add(bag, 2, ((recent[0] * base + recent[1]) * base + recent[2]) * base + c + salt);
        recent[0] = recent[1];
        recent[1] = recent[2];
        recent[2] = c;
    }
}

#endif
