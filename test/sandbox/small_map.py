"""A small valid OpenDRIVE map with most kinds of element, and random damage to it."""

import copy
from xml.etree import ElementTree

_VALUES = ("", "abc", "3,5", "nan", "inf", "-inf", 1e308, 1e30, 1e7, 1e-300, 999, -7, -1, 0, 1, 2, 3)


def _lane(number, kind="driving"):
    return (
        f'<lane id="{number}" type="{kind}">'
        f'<link><predecessor id="{number}"/><successor id="{number}"/></link>'
        '<width sOffset="0" a="3.5" b="0" c="0" d="0"/><roadMark sOffset="0" type="solid"/></lane>'
    )


def _road(number, x, shape, links, junction=-1, starts=(0,), more=""):
    lanes = (
        f'<left>{_lane(1)}</left><center><lane id="0" type="none"/></center>'
        f"<right>{_lane(-1)}{_lane(-2, 'sidewalk')}</right>"
    )
    sections = "".join(f'<laneSection s="{s}">{lanes}</laneSection>' for s in starts)
    ends = "".join(f'<{end} elementId="{other}"/>' for end, other in links.items())
    return (
        f'<road id="{number}" length="12" junction="{junction}"><link>{ends}</link>'
        f'<planView><geometry s="0" x="{x}" y="0" hdg="0" length="12">{shape}</geometry></planView>'
        '<elevationProfile><elevation s="0" a="0" b="0.01" c="0" d="0"/></elevationProfile>'
        f'<lanes><laneOffset s="0" a="0" b="0" c="0" d="0"/>{sections}</lanes>{more}</road>\n'
    )


_VALIDITY = '<validity fromLane="-1" toLane="-1"/>'
_LIGHT = (
    f'<signals><signal id="50" s="10" t="-5" zOffset="0" orientation="+" type="1000001">{_VALIDITY}</signal>'
    '<signal id="51" s="2" t="-5" orientation="+" type="274" value="30"/></signals>'
)
_REFERENCE = (
    f'<signals><signalReference id="50" s="1" t="0" orientation="+">{_VALIDITY}</signalReference></signals>'
)
_CURVE = '<paramPoly3 aU="0" bU="1" cU="0" dU="0" aV="0" bV="0" cV="0.001" dV="0" pRange="arcLength"/>'
TEXT = (
    '<OpenDRIVE>\n<header><geoReference>+proj=utm +zone=32</geoReference><offset x="5e5" y="5e6"/></header>\n'
    + _road(1, 0, "<line/>", {"successor": 9}, starts=(0, 6), more=_LIGHT)
    + _road(2, 12, '<arc curvature="0.001"/>', {"predecessor": 1, "successor": 3}, 9, more=_REFERENCE)
    + _road(3, 24, '<spiral curvStart="0" curvEnd="0.002"/>', {"predecessor": 9, "successor": 4})
    + _road(4, 36, _CURVE, {"predecessor": 3})
    + '<controller id="60"><control signalId="50"/></controller>\n'
    '<junction id="9"><connection id="0" incomingRoad="1" connectingRoad="2"><laneLink from="-1" to="-1"/>'
    '</connection><controller id="60"/></junction>\n</OpenDRIVE>\n'
)


def damaged(random):
    """The map with one element or attribute removed, repeated or changed, and a description of that."""
    root = ElementTree.fromstring(TEXT)
    children = [(top, parent, child) for top in root for parent in top.iter() for child in parent]
    children += [(top, root, top) for top in root]
    tag = random.choice(sorted({child.tag for _, _, child in children}))  # rare elements as often as lanes
    top, parent, element = random.choice([each for each in children if each[2].tag == tag])
    change = random.choice(["remove", "repeat", *["unset", "set", "set", "set"] * bool(element.attrib)])
    place = f"<{tag}> in {top.tag} {top.get('id')}"
    if change == "remove":
        parent.remove(element)
    elif change == "repeat":
        parent.append(copy.deepcopy(element))
    elif change == "unset":
        change += f" {(key := random.choice(sorted(element.attrib)))}"
        del element.attrib[key]
    else:
        key, value = random.choice(sorted(element.attrib)), str(random.choice(_VALUES))
        change += f" {key}={value!r}"
        element.set(key, value)
    return ElementTree.tostring(root, "unicode"), f"{change} of {place}"
