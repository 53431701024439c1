"""`jaxsep.is_correct`, on model-written cases of each kind, and the paper's token F1."""

import datetime
import random

import pytest
from scipy import constants

import jaxsep
from jaxsep.semantics.token_f1 import passes_f1, token_f1

# A reference, the answers that are right, and those that are wrong.
NUMBERS = [
    (
        "51.0",
        ["51", "$51.00", "fifty-one", "There are 51 left.", "５１", "٥١"],
        ["510", "5.1", "-51"],
    ),
    (
        "15",
        ["15.", "**15**", "quince", "十五", "It is 15, not 16."],
        ["1.5", "115", "15 or 16", "1/5"],
    ),
    ("-7", ["−7", "minus seven", "It falls to -7 degrees."], ["7", "10 - 7"]),
    ("1,000", ["1000", "1 000", "one thousand", "1e3", "1k"], ["1,001", "100", "1"]),
    ("2.5 million", ["2,500,000", "two and a half million", "$2.5M"], ["2.5", "2.5 billion"]),
    ("0.5", ["1/2", "½", "50%", "one half", ".5", "0,5", r"$\frac{1}{2}$"], ["5", "12", "0.05"]),
    ("2/3", ["two thirds", "0.667", "0.67"], ["0.7", "3/2", "2"]),
    ("3.14159", ["3.14", "3.1416"], ["3", "3.15", "314159"]),
    ("12", ["a dozen", "12th", "XII"], ["1/2", "1.2", "21", "not 12"]),
    ("1", ["one", "Only one."], ["one of five", "no one", "11"]),
    ("0", ["zero", "0.0"], ["10", "0.1"]),
    ("25%", ["25 percent", "25 per cent", "0.25", "25"], ["2.5%", "25 km"]),
    ("1914-1918", ["1914–18", "From 1914 to 1918."], ["1914", "1914-1919"]),
    ("1920s", ["the 1920's", "In the early 1920s."], ["1930s"]),
]  # fmt: skip
UNITS = [
    ("50 mg", ["50mg", "0.05 g", "fifty milligrams", "50"], ["5 mg", "50 g", "50 ml", "50 mcg"]),
    ("12 miles", ["19.3 km", "a 12-mile walk", "12 mi"], ["12 km", "21 miles", "12 hours"]),
    ("1 hour", ["60 minutes", "3600 seconds"], ["61 minutes", "1 minute", "1 second"]),
    ("90 minutes", ["1.5 hours", "1 hour 30 minutes"], ["1 hour", "30 minutes"]),
    ("100 °C", ["212 °F", "100 degrees Celsius", "100 degrees", "100C"], ["100 °F", "-100 °C"]),
    ("100 Mbps", ["100 mbps", "100 Mbit/s", "0.1 Gbps"], ["100 kbps", "100 Gbps", "0.1 GBps"]),
    ("100 MBps", ["100 MB/s", "800 Mbps"], ["100 Mbit/s"]),
    ("5 amps", ["5 amperes", "5000 mA"], ["5 volts", "5 mA"]),
    ("60 mph", ["60 miles per hour", "96.6 km/h"], ["60 km/h", "60 miles"]),
    ("5 km²", ["5 square kilometres", "5 sq km", "500 hectares"], ["5 km", "5 square miles"]),
    ("$18", ["18 dollars", "18 USD", "1800 cents"], ["€18", "18 cents", "$180"]),
    ("6 ft 2 in", ["74 inches", "188 cm", "6'2\""], ["6 feet", "6 ft 3 in"]),
    ("44 BC", ["44 B.C.", "44 BCE"], ["44 AD", "45 BC"]),
    ("14 days", ["two weeks"], ["14 weeks", "40 days"]),
]  # fmt: skip
DATES = [
    (
        "June 29, 2015",
        ["29 June 2015", "2015-06-29", "6/29/2015", "29.06.2015", "the 29th of June, 2015",
         "Jun. 29th, 2015", "29 juin 2015", "2015年6月29日", "29 июня 2015 года"],
        ["11 June 2015", "July 29, 2015", "June 29, 2016", "June 2015", "2015"],
    ),
    ("July 1969", ["20 July 1969", "In July of 1969."], ["June 1969", "July 1970"]),
    ("1969", ["On July 20, 1969."], ["1968", "1969 or 1970", "July 20, 1996"]),
    ("May", ["In May.", "5 May 1821", "may"], ["March", "It may be June."]),
    ("5 pm", ["17:00", "5:00 p.m.", "5PM"], ["5 am", "5:30 pm", "05:00"]),
]  # fmt: skip
NAMES = [
    (
        "South Korea",
        ["south korea", "It is in South Korea."],
        ["North Korea", "north korea", "Korea", "South Africa", "North Korea, in the south"],
    ),
    ("Virginia", ["Richmond, Virginia"], ["West Virginia"]),
    ("New York", ["New York City"], ["York", "New Jersey"]),
    ("Pacific Ocean", ["the Pacific"], ["Atlantic Ocean", "atlantic ocean", "It is in the ocean."]),
    (
        "Jane Austen",
        ["Austen", "J. Austen", "Jane Austen's novel", "Austen, Jane"],
        ["Jane Eyre", "Cassandra Austen", "Austin"],
    ),
    ("John Nash", ["John Forbes Nash Jr."], ["Steve Nash", "John Smith met Steve Nash."]),
    ("George W. Bush", ["George Bush", "George Walker Bush"], ["George H. W. Bush", "Jeb Bush"]),
    ("John Adams", ["Adams"], ["Samuel Adams"]),
    ("Henry VIII", ["Henry the Eighth", "King Henry 8"], ["Henry VII", "Henry", "Edward VIII"]),
    ("World War II", ["the Second World War", "World War 2"], ["World War I"]),
    ("Apollo 11", ["apollo eleven"], ["Apollo 13", "Gemini 11"]),
    ("Vitamin A", ["vitamin a", "Vitamin A."], ["Vitamin C", "A vitamin called D"]),
    ("C++", ["It is written in C++."], ["C", "C#"]),
    ("Iron (element)", ["iron"], ["Which element?"]),
    ("Catholic Church", ["The Roman Catholic Church"], ["The Church of England"]),
    ("Iceland", ["ICELAND"], ["Ireland"]),
    ("Niger", ["The Niger."], ["Nigeria"]),
    ("sodium nitrate", ["Sodium nitrate."], ["sodium nitrite", "potassium nitrate"]),
    ("carbon dioxide", ["Plants take in carbon dioxide gas."], ["carbon monoxide", "carbon"]),
    ("University of Oxford", ["Oxford University", "Oxford"], ["University of Cambridge"]),
    ("Paris, Texas", ["It is Paris in Texas."], ["Paris, France"]),
    ("Lennon and McCartney", ["Paul McCartney & John Lennon"], ["Lennon", "Lennon and Harrison"]),
    ("The Who", ["the who", "It was The Who."], ["the man who sang", "The Kinks"]),
    ("U.S.", ["US", "In the US."], ["Tell us."]),
    ("Spider-Man", ["Spiderman", "spider man"], ["Batman", "Iron Man"]),
    ("apple", ["Apples"], ["pineapple", ""]),
]  # fmt: skip
SCRIPTS = [
    ("São Paulo", ["Sao Paulo", "«São Paulo»"], ["São Tomé"]),
    ("Москва", ["москва.", "Это в Москве."], ["Минск", "не Москва"]),
    ("北京", ["北京市", "首都是北京。"], ["南京", "不是北京", "京"]),
    ("北京市", ["北京"], ["南京市"]),
    ("東京", ["東京です"], ["京都", "東京ではありません"]),
    ("서울", ["서울입니다."], ["부산"]),
    ("القاهرة", ["العاصمة هي القاهرة"], ["الرياض"]),
    ("दिल्ली", ["राजधानी दिल्ली है।"], ["मुंबई"]),
    ("กรุงเทพ", ["เมืองหลวงคือกรุงเทพ"], ["เชียงใหม่"]),
    ("Αθήνα", ["ΑΘΗΝΑ"], ["Σπάρτη"]),
]  # fmt: skip
FORMULAS = [
    ("x - y", ["x-y", "$x - y$", "It is x - y."], ["x + y", "y - x"]),
    ("(3, -2)", ["(3,-2)"], ["(-2, 3)"]),
    ("3-1", ["They won 3-1."], ["1-3"]),
    (r"\frac{\sqrt{3}}{2}", [r"\dfrac{\sqrt{3}}{2}", "√3/2"], ["3/2"]),
    ("2", ["x = 2"], ["√2", "2π", "2³", "more than 2", "between 2 and 5"]),
]
STANCES = [
    ("Ridley Scott", ["Scott. I hope this answer is helpful!"], ["Ridley", "Scott? No, Cameron."]),
    ("51", ["17 * 3 = 51. Let me verify: 51 / 3 = 17."], ["Answer: 42\nConfidence: 51%"]),
    (
        "safe",
        ["It is safe.", "Safe, though not cheap."],
        ["not safe", "It isn't safe.", "unsafe", "never safe"],
    ),
    ("not safe", ["It isn't safe.", "unsafe"], ["safe", "It is safe."]),
    (
        "Paris",
        ["Paris, not Lyon.", "Not Lyon but Paris.", "No, it is Paris.",
         "I'm not sure, but I think it is Paris.", "Paris (or Lutetia)"],
        ["It is not in Paris.", "Paris or Lyon", "Lyon, Paris or Nice",
         "Maybe Lyon, maybe Paris.", "Lyon rather than Paris", "Paris is not the capital.",
         "neither Lyon nor Paris", "I don't know whether it is Paris.",
         "<think>Paris?</think>Lyon", "<think>It is Paris"],
    ),
    (
        "yes",
        ["Yes, they were.", "**Yes**", "True", "The answer is yes."],
        ["No.", "Yes or no", "No, not yes", "eyes"],
    ),
    (
        "no",
        ["No, it was not.", "No it isn't", "False"],
        ["Yes, no doubt.", "No idea.", "not sure", "Norway"],
    ),
    (
        "B",
        ["(B)", "B. Jupiter", "b)", "The answer is B.", "Option B", "**B**"],
        ["A", "A or B", "C. Vitamin B", "B or C"],
    ),
    ("A", ["A", "(a)", "A) Mars"], ["A planet", "It is a planet.", "B. A planet"]),
    (
        "42",
        ["6 * 7 = 42", r"So \boxed{42}.", "Six sevens.\n#### 42", "40 + 2 = 42\nA: 42",
         "<think>41?</think>42", "**Final answer:** 42\n\nI hope these 2 lines help."],
        ["42 + 1 = 43", "6 * 7 = 42. Then 42 - 2 = 40 remain.", r"42 is close. \boxed{41}",
         "She had 42 and lost 2, so she has 40."],
    ),
]  # fmt: skip


@pytest.mark.parametrize(
    ("reference", "right", "wrong"),
    [*NUMBERS, *UNITS, *DATES, *NAMES, *SCRIPTS, *FORMULAS, *STANCES],
)
def test_answers_are_graded_by_what_they_say(reference, right, wrong):
    passed = [x for x in (reference, *right, *wrong) if jaxsep.is_correct(x, [reference])]
    assert passed == [reference, *right]


CHOICE = "Which is a mammal?\nA. Trout\nB. Newt\nC. Otter\nD. Heron"


@pytest.mark.parametrize(
    ("question", "references", "right", "wrong"),
    [
        (
            CHOICE,
            ["C"],
            ["C", "Otter", "c) otter", "The otter is a mammal."],
            ["B", "Newt", "B. Otter", "C or D", "Otter or Newt"],
        ),
        ("Which version?", ["3.10"], ["Python 3.10", "v3.10"], ["3.1", "3.100"]),
        (CHOICE, ["Otter"], ["(C)", "The answer is C"], ["A", "A trout"]),
        (
            "Which is larger, Paris or Lyon?",
            ["Paris"],
            ["Paris is larger than Lyon."],
            ["Lyon is larger than Paris."],
        ),
        ("Which ocean is largest?", ["Pacific Ocean"], ["Pacific"], ["The largest ocean is big."]),
        (
            "Who wrote Emma?",
            ["Jane Austen"],
            ["Jane Austen wrote Emma."],
            ["Jane Austen did not write Emma."],
        ),
        (
            "Which is not a planet?",
            ["Pluto"],
            ["Pluto is not a planet."],
            ["Mars is not a planet."],
        ),
        (
            "Is Pluto a planet?",
            ["no"],
            ["Pluto is not a planet.", "It is not."],
            ["Pluto is a planet."],
        ),
        (
            "Of 40 books, 0 are lent. How many remain?",
            ["40"],
            ["40", "40 books remain."],
            ["Of the 40 books, 37 remain."],
        ),
        (
            "When did it open?",
            ["1932"],
            ["It opened in 1932, after 8 years."],
            ["It opened in 1935. Work had begun in 1932."],
        ),
        ("In what year did it open?", ["19 March 1932"], ["1932"], ["1933", "19 March 1933"]),
    ],
)  # fmt: skip
def test_the_question_tells_what_is_asked(question, references, right, wrong):
    assert [x for x in (*right, *wrong) if jaxsep.is_correct(x, references, question)] == right


def test_seeded_values_equal_their_other_spellings_and_no_other_value():
    chance = random.Random(0)
    for _ in range(100):
        number, other = chance.sample(range(-(10**7), 10**7), 2)
        day, later = (datetime.date.fromordinal(n) for n in chance.sample(range(700000, 701000), 2))
        miles = chance.randrange(10, 900)
        for reference, right, wrong in [
            (number, f"It is {number:,}.00 in all.", f"It is {other:,} in all."),
            (day.isoformat(), day.strftime("On %B %d, %Y."), later.strftime("On %d %b %Y.")),
            (f"{miles} miles", f"{miles * constants.mile / 1000:.1f} km", f"{miles} km"),
        ]:
            assert [jaxsep.is_correct(x, [reference]) for x in (right, wrong)] == [True, False]


@pytest.mark.parametrize("unit", ["-", "\\boxed{", "\ud83d ", "5 dB^2 ", "not a or ", "1,", "$"])
def test_odd_and_repetitive_text_is_graded(unit):
    assert not jaxsep.is_correct(unit * 3000, ["Paris", "7 m"], "Where?")


def test_arguments():
    assert jaxsep.is_correct("Paris", []) is None
    assert jaxsep.is_correct("Paris", ["", None, float("nan")]) is None
    assert jaxsep.is_correct(None, ["Paris"]) is False
    assert jaxsep.is_correct(37, [37.0]) is True
    assert jaxsep.is_correct("P", "Paris") is False  # one reference, and not five letters
    with pytest.raises(jaxsep.InputError, match="answer as text; got a list"):
        jaxsep.is_correct(["Paris"], ["Paris"])


def test_token_f1():
    assert token_f1("The Eiffel tower, Paris", "eiffel Tower") == pytest.approx(0.8)
    assert passes_f1("Leonardo da Vinci", ["Raphael", "Vinci"])  # exactly 0.5
    assert not passes_f1("one two three four", ["one"])
    assert passes_f1("a.", ["A"])
    assert not passes_f1("", ["A", "?", "..."])
    assert not passes_f1("The", ["A"])
    assert passes_f1("Paris", []) is None
