"""What a browser shows of a survey, beside what the survey has stored."""

import base64


def question_showing(survey, addresses):
    """The question with the pictures at these data addresses. A page does not name its question."""
    shown = [base64.b64decode(address.split(",")[1]) for address in addresses]
    [name] = [name for name in survey._questions if [path.read_bytes() for path in survey._images(name)] == shown]
    return name


def stored(survey):
    answers = survey.answers()
    assert answers["scripted"].all()
    return dict(zip(answers["question"], answers["answer"], strict=True))
