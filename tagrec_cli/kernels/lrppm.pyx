"""SGD for LRPPM-CF: a squared loss on implicit feedback, and a pairwise logistic loss on tags.

Embedding matrices are padded. Each step multiplies the rows that it changes by `decay`.
"""

from tagrec_cli.kernels.simd cimport LANES, dot, load, sigmoid, splat, store, sum_lanes, vec


def train_feedback(
    float[:, ::1] users,
    float[:, ::1] items,
    const int[:, ::1] triples,
    float learning_rate,
    float decay,
    float negative_weight,
):
    """Take one SGD step on `users` and `items`, in place, for each row of `triples`.

    A triple is (user, positive item, negative item), and is skipped if its items are equal. The
    target score is 1 for the positive and 0 for the negative. Return the weighted squared error.
    """
    cdef Py_ssize_t k, v, d
    cdef Py_ssize_t width = users.shape[1]
    cdef float* user_row
    cdef float* positive_row
    cdef float* negative_row
    cdef float positive_error, negative_error, positive_step, negative_step
    cdef vec user, positive, negative
    cdef double loss = 0
    with nogil:
        for k in range(triples.shape[0]):
            user_row = &users[triples[k, 0], 0]
            positive_row = &items[triples[k, 1], 0]
            negative_row = &items[triples[k, 2], 0]
            if positive_row == negative_row:
                continue
            positive_error = 1 - dot(user_row, positive_row, width)
            negative_error = dot(user_row, negative_row, width)
            loss += (
                positive_error * positive_error + negative_weight * negative_error * negative_error
            )
            positive_step = learning_rate * positive_error
            negative_step = learning_rate * negative_weight * negative_error
            for v in range(width // LANES):
                d = v * LANES
                user = load(user_row + d)
                positive = load(positive_row + d)
                negative = load(negative_row + d)
                store(
                    user_row + d, decay * user + positive_step * positive - negative_step * negative
                )
                store(positive_row + d, decay * positive + positive_step * user)
                store(negative_row + d, decay * negative - negative_step * user)
    return loss


cdef inline void apply_pairwise_step(
    float* entity_row, float* positive_row, float* negative_row, float step, float decay, int width
) noexcept nogil:
    """Move three rows, in place, along the gradient of entity . (positive - negative)."""
    cdef Py_ssize_t v, d
    cdef vec entity, positive, negative
    for v in range(width // LANES):
        d = v * LANES
        entity = load(entity_row + d)
        positive = load(positive_row + d)
        negative = load(negative_row + d)
        store(entity_row + d, decay * entity + step * (positive - negative))
        store(positive_row + d, decay * positive + step * entity)
        store(negative_row + d, decay * negative - step * entity)


def train_tag_ranking(
    float[:, ::1] users,
    float[:, ::1] items,
    float[:, ::1] user_tags,
    float[:, ::1] item_tags,
    const int[:, ::1] posts,
    const int[:, ::1] triples,
    float learning_rate,
    float decay,
):
    """Take one SGD step on the four embedding matrices, in place, for each row of `triples`.

    A row of `posts` is a tagged (user, item) pair. A triple is (post, positive tag, negative tag),
    and is skipped if its tags are equal. The score of a tag for a post is
    `users[user] . user_tags[tag] + items[item] . item_tags[tag]`.
    """
    cdef Py_ssize_t k, positive, negative
    cdef Py_ssize_t width = users.shape[1]
    cdef float* user_row
    cdef float* item_row
    cdef float margin, step
    with nogil:
        for k in range(triples.shape[0]):
            positive = triples[k, 1]
            negative = triples[k, 2]
            if positive == negative:
                continue
            user_row = &users[posts[triples[k, 0], 0], 0]
            item_row = &items[posts[triples[k, 0], 1], 0]
            margin = (
                dot(user_row, &user_tags[positive, 0], width)
                - dot(user_row, &user_tags[negative, 0], width)
            )
            margin += (
                dot(item_row, &item_tags[positive, 0], width)
                - dot(item_row, &item_tags[negative, 0], width)
            )
            step = learning_rate * sum_lanes(sigmoid(splat(-margin))) / LANES
            apply_pairwise_step(
                user_row, &user_tags[positive, 0], &user_tags[negative, 0], step, decay, width
            )
            apply_pairwise_step(
                item_row, &item_tags[positive, 0], &item_tags[negative, 0], step, decay, width
            )
