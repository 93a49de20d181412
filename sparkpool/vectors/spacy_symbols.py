"""spaCy's built-in symbols, whose keys are small numbers instead of hashes.

They are needed because some are also ordinary words with vectors, such as "number" and "agent".
"""

_FROM_64 = """
    ID ORTH LOWER NORM SHAPE PREFIX SUFFIX LENGTH CLUSTER LEMMA POS TAG DEP ENT_IOB ENT_TYPE HEAD SENT_START
    SPACY PROB LANG ADJ ADP ADV AUX CONJ CCONJ DET INTJ NOUN NUM PART PRON PROPN PUNCT SCONJ SYM VERB X EOL
    SPACE
"""
_FROM_380 = """
    PERSON NORP FACILITY ORG GPE LOC PRODUCT EVENT WORK_OF_ART LANGUAGE LAW DATE TIME PERCENT MONEY QUANTITY
    ORDINAL CARDINAL acomp advcl advmod agent amod appos attr aux auxpass cc ccomp complm conj cop csubj
    csubjpass dep det dobj expl hmod hyph infmod intj iobj mark meta neg nmod nn npadvmod nsubj nsubjpass
    num number oprd obj obl parataxis partmod pcomp pobj poss possessive preconj prep prt punct quantmod
    relcl rcmod root xcomp acl ENT_KB_ID MORPH ENT_ID IDX _
"""
SYMBOLS = dict(enumerate(_FROM_64.split(), 64)) | dict(enumerate(_FROM_380.split(), 380))
