/* The one-dimensional Winograd transforms. Included once for floats and once for integers, with
 * INPUT_VECTOR, SUM_VECTOR, INPUT_PASS and OUTPUT_PASS naming the types and the functions. */

/* out = B' in, over elements that are `step` apart. */
INLINE void INPUT_PASS(winograd_kind kind, words *points, size_t step) {
    INPUT_VECTOR d[WINOGRAD_SIDE_LIMIT];
    UNROLL for (int i = 0; i < winograd_form_of(kind)->side; i++) {
        d[i] = (INPUT_VECTOR)points[i * step];
    }
    if (kind == WINOGRAD_STRIDED) {
        points[0] = (words)(d[0] - d[2]);
        points[4 * step] = (words)(d[4] - d[2]);
        return;
    }
    if (kind == WINOGRAD_2) {
        points[0] = (words)(d[0] - d[2]);
        points[step] = (words)(d[1] + d[2]);
        points[2 * step] = (words)(d[2] - d[1]);
        points[3 * step] = (words)(d[3] - d[1]);
        return;
    }
    INPUT_VECTOR even_four = d[4] - d[2] * 4;
    INPUT_VECTOR odd_four = d[3] - d[1] * 4;
    INPUT_VECTOR even = d[4] - d[2];
    INPUT_VECTOR odd = d[3] - d[1];
    points[0] = (words)((d[0] - d[2]) * 4 + even);
    points[step] = (words)(even_four + odd_four);
    points[2 * step] = (words)(even_four - odd_four);
    points[3 * step] = (words)(even + odd * 2);
    points[4 * step] = (words)(even - odd * 2);
    points[5 * step] = (words)(d[5] - d[3] - odd * 4);
}

/* out = A' in: a tile's side becomes its first `size` elements. */
INLINE void OUTPUT_PASS(winograd_kind kind, words *points, size_t step) {
    SUM_VECTOR m[WINOGRAD_SIDE_LIMIT];
    UNROLL for (int i = 0; i < winograd_form_of(kind)->side; i++) {
        m[i] = (SUM_VECTOR)points[i * step];
    }
    SUM_VECTOR near_sum = m[1] + m[2];
    SUM_VECTOR near_difference = m[1] - m[2];
    if (kind == WINOGRAD_STRIDED) {
        points[0] = (words)(m[0] + near_sum);
        points[step] = (words)(m[2] + m[3] + m[4]);
        return;
    }
    if (kind == WINOGRAD_2) {
        points[0] = (words)(m[0] + near_sum);
        points[step] = (words)(near_difference + m[3]);
        return;
    }
    SUM_VECTOR far_sum = m[3] + m[4];
    SUM_VECTOR far_difference = m[3] - m[4];
    points[0] = (words)(m[0] + near_sum + far_sum);
    points[step] = (words)(near_difference + far_difference * 2);
    if (kind == WINOGRAD_WIDE) {
        points[2 * step] = (words)(near_sum + far_sum * 4 + m[5]);
        return;
    }
    points[2 * step] = (words)(near_sum + far_sum * 4);
    points[3 * step] = (words)(near_difference + far_difference * 8 + m[5] * 4);
}

#undef INPUT_VECTOR
#undef SUM_VECTOR
#undef INPUT_PASS
#undef OUTPUT_PASS
