from onnx_search import nearest


def test_meaning_counts_and_not_words():
    sentences = ["The train leaves at noon.", "A kitten sleeps on the sofa.", "Prices rose."]
    assert nearest("Where is the cat?", sentences) == sentences[1]
