"""Whatever a map holds, the sandbox loads it or names the cause and the road, and the world runs on."""

import json
import re

import pytest
from sandbox import small_map
from sandbox.clients import Rpc, Session, load_map, run_script

from carla_air_ros.sandbox import Sandbox
from carla_air_ros.sandbox.options import Refusal
from carla_air_ros.sandbox.scene import opendrive, road_process
from carla_air_ros.sandbox.scene.level import MapCatalog

WITHOUT_PLAN_VIEW = re.sub(r'<planView><geometry s="0" x="24".*?</planView>', "", small_map.TEXT)


def changed(old, new):
    assert old in small_map.TEXT
    return small_map.TEXT.replace(old, new, 1)


CAUSES = {
    "road 3: it has no <planView>": WITHOUT_PLAN_VIEW,
    "not an OpenDRIVE .* begins with 'image: map.pgm": "image: map.pgm\nresolution: 0.05\n",
    "not an OpenDRIVE .* root element is <osm>": '<?xml version="1.0"?><osm/>',
    "the file is empty": "\n",
    "the XML is invalid: .* line 3": small_map.TEXT[:300],
    "road 1: a='3,5' of <width> is not a number": changed('a="3.5"', 'a="3,5"'),
    "road 2: x='nan' of <geometry> is not a number": changed('x="12"', 'x="nan"'),
    "road 2: .* <arc> whose curvature is 0": changed('curvature="0.001"', 'curvature="0"'),
    "two roads have the id 3": changed('<road id="4"', '<road id="3"'),
    "the longest is road 4 with 10000 km": changed('id="4" length="12"', 'id="4" length="1e7"'),
    "road 1: the successor of lane -1 is lane -7": changed('<successor id="-1"/>', '<successor id="-7"/>'),
    "junction 9: its connecting road 8 does not": changed('connectingRoad="2"', 'connectingRoad="8"'),
    "road 2: it refers to the signal '77'": changed('Reference id="50"', 'Reference id="77"'),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_an_invalid_map_is_refused_with_its_cause(cause):
    with pytest.raises(Refusal, match=cause):
        opendrive.parse(CAUSES[cause])


def test_a_randomly_damaged_map_loads_or_is_refused_with_the_place_of_the_damage():
    outcomes = json.loads(run_script("load_damaged_maps.py", 150))
    named = r"refused: .*(road \d|<road> number|roads have the id|junction|controller|<header>|<offset>)"
    assert {damage: end for damage, end in outcomes.items() if not re.match(f"loaded|{named}", end)} == {}
    assert 30 < list(outcomes.values()).count("loaded") < len(outcomes) - 30


def test_a_reader_that_does_not_end_is_stopped():
    with pytest.raises(Refusal, match="was stopped after 1 s of CPU time"):
        road_process.build_roads(small_map.TEXT.replace('length="12"', 'length="49000"'), max_cpu_s=1)


def test_a_map_with_a_namespace_loads(tmp_path):
    file = tmp_path / "town.xodr"
    file.write_text(changed("<OpenDRIVE>", '<OpenDRIVE xmlns="http://www.opendrive.org" xsi:a="b">'))
    _, roads = MapCatalog(file).read("town")
    assert len(roads.lanes) == 15 and [signal.opendrive_id for signal in roads.signals] == ["50", "51"]


def test_an_invalid_map_from_a_client_leaves_the_world_as_it_was():
    def fingerprint(session):
        session.tick()
        world = session.client.get_world()
        actors = sorted(actor.id for actor in world.get_actors())
        return world.id, actors, str(world.get_settings()), world.get_map().to_opendrive()

    with Sandbox() as sandbox:
        load_map(sandbox, "OpenDriveMap", small_map.TEXT)
        session = Session(sandbox)
        blueprint = session.world.get_blueprint_library().find("vehicle.audi.tt")
        session.world.spawn_actor(blueprint, session.world.get_map().get_spawn_points()[0])
        before = fingerprint(session)
        assert "road 3: it has no <planView>" in load_map(sandbox, "OpenDriveMap", WITHOUT_PLAN_VIEW)
        assert fingerprint(session) == before and before[-1] == small_map.TEXT
        session.close()
        del session

        load_map(sandbox, "")  # a reload must not use the invalid upload
        rpc = Rpc(sandbox.carla_port)
        with rpc.socket:
            assert rpc("get_episode_info", [False])[0][1][0] != before[0]
            assert rpc("get_map_data", [False])[0][1] == small_map.TEXT
