"""Small corpora in both of the tagger's file formats."""

COLUMNS = "He PRP B-NP\npaid VBD B-VP\n\n# # B-NP\n5 CD I-NP\n\n"
SENTENCES = [[("He", "PRP"), ("paid", "VBD")], [("#", "#"), ("5", "CD")]]
TAGS = [["B-NP", "B-VP"], ["B-NP", "I-NP"]]


def conllu_row(number, word, upos):
    return "\t".join([number, word, "lemma", upos, "XPOS", "Case=Nom", "0", "root", "_", "_"]) + "\n"


CONLLU = "# text = don't\n" + "".join(
    conllu_row(*row)
    for row in [("1-2", "don't", "_"), ("1", "do", "AUX"), ("2", "#", "SYM"), ("2.1", "go", "_"), ("3", "1 000", "NUM")]
)
