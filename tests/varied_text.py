"""Seeded texts that mix scripts, spaces, digits, marks and special tokens."""

import random

PIECES = [
    *("the", "quick", "Fox", "jumps", "it's", "DON'T", "we'Re", "naïve", "ß", "\u017f"),
    *("12345", "3.14", "½", "٣٤", "Ⅻ", "x²", "--", "?!", "...", "<|im_end|>", "<|im", "<tool>"),
    *(
        "привет",
        "καλημέρα",
        "你好\uff0c世界",
        "こんにちは",
        "한국어",
        "\u1112\u1161\u11ab",
        "مرحبا",
        "नमस्ते",
        "สวัสดี",
    ),
    *(
        "e\u0301",
        "a\u0323\u0307",
        "a\u0307\u0323",
        "\u212b",
        "\ufb01",
        "👩\u200d💻",
        "🇳🇴",
        "\U0010ffff",
        "\ufeff",
        "\0",
        "\x7f",
    ),
    *(
        " ",
        " ",
        " ",
        "  ",
        "\n",
        "\r\n",
        "\t",
        "\n\n ",
        "\u00a0",
        "\u2003",
        "\u3000",
        "\u0085",
        "\u180e",
        "\u2028",
        "\x1c",
        "\x0b",
    ),
]


def varied_texts(count, seed):
    rng = random.Random(seed)
    texts = ["".join(rng.choices(PIECES, k=rng.randint(1, 25))) for _ in range(count)]
    return ["", "a" * 20_000, " " * 5000 + "x", "the" * 3000, *texts]
