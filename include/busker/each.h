/* The machinery of the macros that take lists. Programs do not use it. */
#ifndef BUSKER_EACH_H
#define BUSKER_EACH_H

/* clang-format off */
/* BSK_EACH_(m, a, x, …) is m(a, x) for each x; BSK_EACH_PAIR_ is m(a, x, y) for each (x, y). */
#define BSK_OPEN_(...) __VA_ARGS__
#define BSK_APPLY_(macro, ...) macro(__VA_ARGS__)
#define BSK_SPREAD_(...) BSK_APPLY_(__VA_ARGS__)
#define BSK_PAIR_(head, pair) BSK_SPREAD_(BSK_OPEN_ head, BSK_OPEN_ pair)
#define BSK_EACH_PAIR_(m, a, ...) BSK_EACH_(BSK_PAIR_, (m, a), __VA_ARGS__)
#define BSK_EACH_1_(m, a, x) m(a, x)
#define BSK_EACH_2_(m, a, x, ...) BSK_EACH_1_(m, a, x) BSK_EACH_1_(m, a, __VA_ARGS__)
#define BSK_EACH_3_(m, a, x, ...) BSK_EACH_1_(m, a, x) BSK_EACH_2_(m, a, __VA_ARGS__)
#define BSK_EACH_4_(m, a, x, ...) BSK_EACH_1_(m, a, x) BSK_EACH_3_(m, a, __VA_ARGS__)
#define BSK_EACH_5_(m, a, x, ...) BSK_EACH_1_(m, a, x) BSK_EACH_4_(m, a, __VA_ARGS__)
#define BSK_EACH_6_(m, a, x, ...) BSK_EACH_1_(m, a, x) BSK_EACH_5_(m, a, __VA_ARGS__)
#define BSK_EACH_7_(m, a, x, ...) BSK_EACH_1_(m, a, x) BSK_EACH_6_(m, a, __VA_ARGS__)
#define BSK_EACH_8_(m, a, x, ...) BSK_EACH_1_(m, a, x) BSK_EACH_7_(m, a, __VA_ARGS__)
#define BSK_EACH_9_(m, a, x, ...) BSK_EACH_1_(m, a, x) BSK_EACH_8_(m, a, __VA_ARGS__)
#define BSK_EACH_10_(m, a, x, ...) BSK_EACH_1_(m, a, x) BSK_EACH_9_(m, a, __VA_ARGS__)
#define BSK_EACH_11_(m, a, x, ...) BSK_EACH_1_(m, a, x) BSK_EACH_10_(m, a, __VA_ARGS__)
#define BSK_EACH_12_(m, a, x, ...) BSK_EACH_1_(m, a, x) BSK_EACH_11_(m, a, __VA_ARGS__)
#define BSK_EACH_13_(m, a, x, ...) BSK_EACH_1_(m, a, x) BSK_EACH_12_(m, a, __VA_ARGS__)
#define BSK_EACH_14_(m, a, x, ...) BSK_EACH_1_(m, a, x) BSK_EACH_13_(m, a, __VA_ARGS__)
#define BSK_EACH_15_(m, a, x, ...) BSK_EACH_1_(m, a, x) BSK_EACH_14_(m, a, __VA_ARGS__)
#define BSK_EACH_16_(m, a, x, ...) BSK_EACH_1_(m, a, x) BSK_EACH_15_(m, a, __VA_ARGS__)
#define BSK_EACH_17_(m, a, x, ...) BSK_EACH_1_(m, a, x) BSK_EACH_16_(m, a, __VA_ARGS__)
#define BSK_EACH_18_(m, a, x, ...) BSK_EACH_1_(m, a, x) BSK_EACH_17_(m, a, __VA_ARGS__)
#define BSK_EACH_19_(m, a, x, ...) BSK_EACH_1_(m, a, x) BSK_EACH_18_(m, a, __VA_ARGS__)
#define BSK_EACH_20_(m, a, x, ...) BSK_EACH_1_(m, a, x) BSK_EACH_19_(m, a, __VA_ARGS__)
#define BSK_EACH_21_(m, a, x, ...) BSK_EACH_1_(m, a, x) BSK_EACH_20_(m, a, __VA_ARGS__)
#define BSK_EACH_22_(m, a, x, ...) BSK_EACH_1_(m, a, x) BSK_EACH_21_(m, a, __VA_ARGS__)
#define BSK_EACH_23_(m, a, x, ...) BSK_EACH_1_(m, a, x) BSK_EACH_22_(m, a, __VA_ARGS__)
#define BSK_EACH_24_(m, a, x, ...) BSK_EACH_1_(m, a, x) BSK_EACH_23_(m, a, __VA_ARGS__)
#define BSK_PICK_(p1, p2, p3, p4, p5, p6, p7, p8, p9, p10, p11, p12, p13, p14, p15, p16, \
    p17, p18, p19, p20, p21, p22, p23, p24, n, ...) BSK_EACH_##n##_
#define BSK_EACH_(m, a, ...) BSK_PICK_(__VA_ARGS__, \
    24, 23, 22, 21, 20, 19, 18, 17, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0) \
    (m, a, __VA_ARGS__)
/* clang-format on */

#endif
