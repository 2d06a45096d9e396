/* How a table's cell is read. This part is the same for all models; use their `_encode_row` functions. */
#ifndef TLFLOW_CELLS
#define TLFLOW_CELLS 1

typedef struct tlflow_spelling {
    const char *text;
    int index;
} tlflow_spelling;

typedef struct tlflow_column {
    char kind;                        /* 'n'umber, 'c'ategory or 'd'ate */
    const char *notation;             /* a number's decimal mark, or a date's format */
    const tlflow_spelling *spellings; /* of categories, sorted */
    const int *offsets;               /* of the zones that training saw, in minutes */
    size_t count;                     /* of the one or the other */
    int detail; /* the index of any other category; or a bit for each of year, month, day, weekday and hour */
} tlflow_column;

typedef struct tlflow_table {
    const char *const *missing, *const *blanks, *const *units; /* up to a null; blanks are gaps only outside categories */
    const double *missing_numbers;
    size_t missing_count;
} tlflow_table;

typedef struct tlflow_span {
    const char *at, *end;
} tlflow_span;

static inline tlflow_span tlflow_trimmed(tlflow_span s) {
    for (;;) {
        if (s.at < s.end && strchr(" \t\r\n", *s.at)) s.at++;
        else if (s.at < s.end && strchr(" \t\r\n", s.end[-1])) s.end--;
        else if (s.end - s.at > 1 && !memcmp(s.at, "\302\240", 2)) s.at += 2;
        else if (s.end - s.at > 1 && !memcmp(s.end - 2, "\302\240", 2)) s.end -= 2;
        else return s;
    }
}

/* Steps over a word if the span starts with it. One that `folds` is in small letters, and matches capitals too. */
static inline int tlflow_skip(tlflow_span *s, const char *word, int folds) {
    const char *at = s->at;
    for (; *word; word++, at++)
        if (at == s->end || *word != (folds && *at >= 'A' && *at <= 'Z' ? *at + 32 : *at)) return 0;
    s->at = at;
    return 1;
}

static inline int tlflow_is_among(tlflow_span s, const char *const *words, int folds) {
    for (; *words; words++) {
        tlflow_span rest = s;
        if (tlflow_skip(&rest, *words, folds) && rest.at == rest.end) return 1;
    }
    return 0;
}

/* Steps over `least` to `most` digits, and gives their value or -1. */
static inline int tlflow_digits(tlflow_span *s, int least, int most) {
    int value = 0, count = 0;
    for (; count < most && s->at < s->end && *s->at >= '0' && *s->at <= '9'; count++) value = 10 * value + *s->at++ - '0';
    return count < least ? -1 : value;
}

/* With this decimal mark, or NaN. The other mark may group thousands. strtod gets no mark, as its own is the locale's. */
static inline double tlflow_decimal(tlflow_span s, char mark) {
    char digits[400];
    int count = 0, exponent = 0, group = 0, groups = 0, is_fraction = 0;
    if (s.end - s.at > 380) return NAN;
    for (; s.at < s.end && *s.at != 'e' && *s.at != 'E'; s.at++) {
        if (*s.at >= '0' && *s.at <= '9') {
            digits[count++] = *s.at;
            exponent -= is_fraction;
            group += !is_fraction;
        } else if (*s.at == mark && !is_fraction) {
            is_fraction = 1;
        } else {
            int fits = groups++ ? group == 3 : group > 0 && group <= 3 && *digits != '0';
            if (is_fraction || !strchr(".,' ", *s.at) || !fits) return NAN;
            group = 0;
        }
    }
    if (!count || (groups && group != 3)) return NAN;
    if (tlflow_skip(&s, "e", 1)) {
        int sign = tlflow_skip(&s, "+", 0) || !tlflow_skip(&s, "-", 0) ? 1 : -1, power = tlflow_digits(&s, 1, 4);
        if (power < 0 || s.at != s.end) return NAN;
        exponent += sign * power;
    }
    snprintf(digits + count, sizeof digits - (size_t)count, "e%d", exponent);
    return strtod(digits, NULL);
}

/* NaN if it is none. One that reads both ways, as 1,234 does, must have training's decimal mark. */
static inline double tlflow_number(tlflow_span s, char mark, const char *const *units) {
    int sign = tlflow_skip(&s, "+", 0) || !tlflow_skip(&s, "-", 0) ? 1 : -1;
    if (sign > 0 && s.end - s.at > 1 && *s.at == '(' && s.end[-1] == ')') sign = -1, s.at++, s.end--;
    for (; *units; units++) {
        size_t length = strlen(*units);
        tlflow_skip(&s, *units, 0);
        if ((size_t)(s.end - s.at) >= length && !memcmp(s.end - length, *units, length)) s.end -= length;
        s = tlflow_trimmed(s);
    }
    double usual = tlflow_decimal(s, mark), other = tlflow_decimal(s, mark == '.' ? ',' : '.');
    if (!isnan(usual) && !isnan(other) && usual != other && !memchr(s.at, mark, (size_t)(s.end - s.at))) return NAN;
    return sign * (isnan(usual) ? other : usual);
}

static inline int tlflow_is_missing_number(const tlflow_table *table, double number) {
    for (size_t k = 0; k < table->missing_count; k++)
        if (number == table->missing_numbers[k]) return 1;
    return 0;
}

static inline int tlflow_category(const tlflow_column *column, tlflow_span s) {
    size_t low = 0, high = column->count, length = (size_t)(s.end - s.at);
    while (low < high) {
        const tlflow_spelling *middle = &column->spellings[(low + high) / 2];
        int order = strncmp(middle->text, s.at, length);
        if (!order && !middle->text[length]) return middle->index;
        if (order < 0) low = (low + high) / 2 + 1;
        else high = (low + high) / 2;
    }
    return column->detail;
}

typedef struct tlflow_date {
    int year, month, day, hour, minute, has_zone, offset;
} tlflow_date;

/* Days from 1 March of the year 0, so that a leap day ends its year. */
static inline long tlflow_days(int year, int month, int day) {
    long years = year - (month < 3);
    return 365 * years + years / 4 - years / 100 + years / 400 + (153 * ((month + 9) % 12) + 2) / 5 + day - 1;
}

/* The number, from 1, of the name that the span starts with, whole or as three letters; or -1. */
static inline int tlflow_name(tlflow_span *s, const char *const *names) {
    for (int k = 0; names[k]; k++) {
        char start[4] = {names[k][0], names[k][1], names[k][2], 0};
        if (tlflow_skip(s, names[k], 1) || tlflow_skip(s, start, 1)) return k + 1;
    }
    return -1;
}

/* The whole span as a date in a format of strptime, and perhaps a time of day and a zone after that. */
static inline int tlflow_parse_date(tlflow_span s, const char *format, tlflow_date *date) {
    static const char *const months[] = {"january", "february", "march", "april", "may", "june", "july", "august",
                                         "september", "october", "november", "december", NULL};
    static const char *const days[] = {"monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday", NULL};
    tlflow_date d = {1900, 1, 1, 0, 0, 0, 0};
    int is_iso = !*format, is_packed = strstr(format, "%m%d") != NULL, fault = 0;
    for (format = is_iso ? "%Y-%m-%d" : format; *format && fault >= 0; format++) {
        char literal[2] = {*format, 0};
        if (*format != '%') fault = tlflow_skip(&s, literal, 0) - 1;
        else if (*++format == 'Y') fault = d.year = tlflow_digits(&s, 4, 4);
        else if (*format == 'y') fault = tlflow_digits(&s, 2, 2), d.year = fault + (fault < 69 ? 2000 : 1900);
        else if (*format == 'm') fault = d.month = tlflow_digits(&s, 1 + is_packed, 2);
        else if (*format == 'd') fault = d.day = tlflow_digits(&s, 1 + is_packed, 2);
        else if (*format == 'H') fault = d.hour = tlflow_digits(&s, 1, 2);
        else if (*format == 'M') fault = d.minute = tlflow_digits(&s, 1, 2);
        else if (*format == 'S') fault = tlflow_digits(&s, 1, 2);
        else if (*format == 'b' || *format == 'B') fault = d.month = tlflow_name(&s, months);
        else if (*format == 'a' || *format == 'A') fault = tlflow_name(&s, days);
        else return 0;
    }
    if (fault < 0) return 0;
    if (s.at < s.end) {
        if (!(tlflow_skip(&s, " at ", 1) || tlflow_skip(&s, ", ", 0) || tlflow_skip(&s, " ", 0) || tlflow_skip(&s, "t", 1)))
            return 0;
        d.hour = tlflow_digits(&s, 1, 2);
        d.minute = tlflow_skip(&s, ":", 0) ? tlflow_digits(&s, 2, 2) : -1;
        if (d.hour < 0 || d.minute < 0 || (tlflow_skip(&s, ":", 0) && (unsigned)tlflow_digits(&s, 2, 2) > 59)) return 0;
        if (tlflow_skip(&s, ".", 0)) tlflow_digits(&s, 1, 9);
        s = tlflow_trimmed(s);
        int is_pm = tlflow_skip(&s, "pm", 1);
        if ((is_pm || tlflow_skip(&s, "am", 1)) && d.hour <= 12) d.hour = d.hour % 12 + 12 * is_pm;
        s = tlflow_trimmed(s);
        if (!tlflow_skip(&s, "utc", 1) && !tlflow_skip(&s, "gmt", 1)) d.has_zone = tlflow_skip(&s, "z", 1) && is_iso;
        if (s.at < s.end) {
            int sign = tlflow_skip(&s, "+", 0) ? 1 : -tlflow_skip(&s, "-", 0), hours = tlflow_digits(&s, 1, 2);
            tlflow_skip(&s, ":", 0);
            int minutes = s.at < s.end ? tlflow_digits(&s, 2, 2) : 0;
            if (!sign || hours < 0 || hours > 23 || minutes < 0) return 0;
            d.has_zone = 1, d.offset = sign * (60 * hours + minutes);
        }
    }
    *date = d;
    if (s.at < s.end || d.year < 1 || d.month < 1 || d.month > 12 || d.day < 1 || d.hour > 23 || d.minute > 59) return 0;
    return tlflow_days(d.year, d.month, d.day) < tlflow_days(d.year + d.month / 12, d.month % 12 + 1, 1);
}

/* Year, month, day, weekday and hour. A time in a zone that training never saw moves to the nearest that it did. */
static inline int tlflow_date_parts(const tlflow_column *column, tlflow_span s, double parts[5]) {
    tlflow_date d;
    if (!tlflow_parse_date(s, "", &d) && !tlflow_parse_date(s, column->notation, &d)) return 0;
    int nearest = d.offset;
    for (size_t k = 0; d.has_zone && k < column->count; k++)
        if (!k || abs(column->offsets[k] - d.offset) < abs(nearest - d.offset)) nearest = column->offsets[k];
    int is_summer_time = abs(nearest - d.offset) == 60 && nearest && d.offset;
    long long minutes = (tlflow_days(d.year, d.month, d.day) * 24LL + d.hour) * 60 + d.minute;
    minutes += is_summer_time || d.year == 1 || d.year == 9999 ? 0 : nearest - d.offset;
    long day = (long)(minutes / 1440);
    int year = d.year + 1, month = 12;
    while (tlflow_days(year, 1, 1) > day) year--;
    while (tlflow_days(year, month, 1) > day) month--;
    parts[0] = year, parts[1] = month, parts[2] = (double)(day - tlflow_days(year, month, 1) + 1);
    parts[3] = (double)((day + 2) % 7), parts[4] = (double)(minutes % 1440) / 60;
    return 1;
}

static inline tlflow_status tlflow_encode_cells(tlflow_workspace *workspace, const tlflow_table *table,
    const tlflow_column *columns, const char *const *names, const char *const *cells, float *x) {
    for (const tlflow_column *column = columns; column->kind; column++, names++, cells++) {
        const char *cell = *cells ? *cells : "";
        tlflow_span s = {cell, cell + strlen(cell)};
        s = tlflow_trimmed(s);
        double parts[5] = {NAN, NAN, NAN, NAN, NAN}, number = tlflow_number(s, *column->notation == ',' ? ',' : '.', table->units);
        int is_read = tlflow_is_among(s, table->missing, 0) || tlflow_is_missing_number(table, number) ||
                      (column->kind != 'c' && tlflow_is_among(s, table->blanks, 1));
        if (!is_read && column->kind == 'c') is_read = 1, parts[0] = tlflow_category(column, s);
        if (!is_read && column->kind == 'n') is_read = fabs(parts[0] = number) <= FLT_MAX / 4;
        if (!is_read && column->kind == 'd') is_read = tlflow_date_parts(column, s, parts);
        if (!is_read) {
            snprintf(workspace->message, sizeof workspace->message, "`%.60s` in column `%.200s` is not plainly a %s", cell,
                     *names, column->kind == 'n' ? "number" : "date");
            return TLFLOW_BAD_VALUE;
        }
        for (int k = 0; k < 5; k++)
            if (column->kind == 'd' ? column->detail >> k & 1 : k == 0) *x++ = (float)parts[k];
    }
    return TLFLOW_OK;
}

#endif
