/* Corners, bounds and overlaps of oriented boxes. */
#include "runtime/image/oriented.h"

#include <math.h>

void oriented_box_corners(pare_oriented_box box, float corners[4][2]) {
    static const float halves[4][2] = {{0.5F, 0.5F}, {0.5F, -0.5F}, {-0.5F, -0.5F}, {-0.5F, 0.5F}};
    const float cosine = cosf(box.angle);
    const float sine = sinf(box.angle);
    for (int i = 0; i < 4; i++) {
        const float along = halves[i][0] * box.width;
        const float across = halves[i][1] * box.height;
        corners[i][0] = box.x + along * cosine - across * sine;
        corners[i][1] = box.y + along * sine + across * cosine;
    }
}

pare_box oriented_box_bounds(pare_oriented_box box) {
    const float cosine = cosf(box.angle);
    const float sine = sinf(box.angle);
    const float reach_x = (fabsf(box.width * cosine) + fabsf(box.height * sine)) / 2;
    const float reach_y = (fabsf(box.width * sine) + fabsf(box.height * cosine)) / 2;
    return (pare_box){.left = box.x - reach_x,
                      .top = box.y - reach_y,
                      .right = box.x + reach_x,
                      .bottom = box.y + reach_y};
}

/* Points that are spread evenly over a length L have the variance L^2 / 12. */
box_gaussian box_gaussian_of(pare_oriented_box box) {
    const float along = box.width * box.width / 12;
    const float across = box.height * box.height / 12;
    const float cosine = cosf(box.angle);
    const float sine = sinf(box.angle);
    return (box_gaussian){.x = box.x,
                          .y = box.y,
                          .xx = along * cosine * cosine + across * sine * sine,
                          .yy = along * sine * sine + across * cosine * cosine,
                          .xy = (along - across) * cosine * sine};
}

static double covariance_determinant(const box_gaussian *g) {
    return fmax((double)g->xx * g->yy - (double)g->xy * g->xy, 0);
}

/* With S the mean of the covariances and d the step between the centres, Bhattacharyya's
 * coefficient is exp(-d' inverse(S) d / 8) * sqrt(sqrt(det A * det B) / det S). */
float gaussian_overlap(const box_gaussian *a, const box_gaussian *b) {
    const box_gaussian both = {a->x - b->x, a->y - b->y, (a->xx + b->xx) / 2, (a->yy + b->yy) / 2,
                               (a->xy + b->xy) / 2};
    const double determinant = covariance_determinant(&both);
    if (!(determinant > 0)) {
        return 0;
    }
    const double distance = ((double)both.yy * both.x * both.x + (double)both.xx * both.y * both.y -
                             2.0 * both.xy * both.x * both.y) /
                            determinant;
    const double likeness =
        sqrt(sqrt(covariance_determinant(a) * covariance_determinant(b)) / determinant);
    return (float)(1 - sqrt(fmax(1 - exp(-distance / 8) * likeness, 0)));
}
