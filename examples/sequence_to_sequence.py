"""Learns to write numbers backwards, with attention. Run it with `cntkpy run sequence_to_sequence.py`."""

import cntk as C
import numpy as np

STOP, SYMBOLS, WIDTH = 10, 11, 32
ONE_HOT = np.eye(SYMBOLS, dtype=np.float32)
random = np.random.RandomState(0)

question = C.sequence.input_variable(SYMBOLS, sequence_axis=C.Axis("question"))
answer = C.sequence.input_variable(SYMBOLS, sequence_axis=C.Axis("answer"))
encode = C.layers.Sequential([C.layers.Embedding(WIDTH), C.layers.Recurrence(C.layers.GRU(WIDTH))])
embed, cell, attend = C.layers.Embedding(WIDTH), C.layers.GRU(WIDTH), C.layers.AttentionModel(WIDTH)
project = C.layers.Dense(SYMBOLS)


@C.Function
def next_scores(previous, question):
    """The scores of each symbol of the answer, given the symbols before it."""
    memory = encode(question)

    @C.Function
    def step(state, symbol):
        return cell(state, C.splice(symbol, attend(memory, state)))

    return project(C.layers.RecurrenceFrom(step)(C.sequence.last(memory), embed(previous)))


def examples(count):
    numbers = [random.randint(10, size=random.randint(2, 6)).tolist() for _ in range(count)]
    return {question: [ONE_HOT[x] for x in numbers], answer: [ONE_HOT[[*x[::-1], STOP]] for x in numbers]}


scores = next_scores(C.sequence.past_value(answer), question)
criterion = C.cross_entropy_with_softmax(scores, answer), C.classification_error(scores, answer)
rates = C.learning_parameter_schedule([0.01, 0.002], epoch_size=12000)
learner = C.adam(scores.parameters, rates, 0.9, variance_momentum=0.99, minibatch_size=C.learners.IGNORE)
trainer = C.Trainer(scores, criterion, learner, C.logging.ProgressPrinter(tag="Training", num_epochs=4))
for _ in range(4):
    for _ in range(40):
        trainer.train_minibatch(examples(32))
    trainer.summarize_training_progress()
trainer.test_minibatch(examples(200))
trainer.summarize_test_progress()

# Without an answer to read, the model is fed what it has written so far.
number, written = [2, 0, 1, 9], []
while STOP not in written and len(written) < 10:
    [found] = scores.eval({question: [ONE_HOT[number]], answer: [ONE_HOT[[*written, STOP]]]})
    written.append(int(found[-1].argmax()))
print(number, "->", written[:-1])
